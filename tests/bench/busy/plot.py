"""Draws the nodes done and the GPUs idle over time, for each policy."""

import matplotlib
from matplotlib.figure import Figure

# The same data gives the same file, with its text as text.
STYLE = {"svg.hashsalt": "busy", "svg.fonttype": "none", "font.size": 9}
COLOURS = ("#0072b2", "#d55e00", "#777777", "#009e73", "#cc79a7")  # that colour-blind readers can tell apart


def draw(meters, seed, path):
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 5.5), layout="constrained")
        done, idle = figure.subplots(2, sharex=True)
        for (name, meter), colour in zip(meters.items(), COLOURS, strict=True):
            hours, averages = [0, *sorted(meter.done.values())], meter.idle_by_hour
            done.step(hours, range(len(hours)), where="post", color=colour, label=f"{name} ({meter.hours:.0f} h)")
            idle.plot([hour + 0.5 for hour in range(len(averages))], averages, color=colour, linewidth=1)
        done.set(title=f"A synthetic mix of jobs, seed {seed}", ylabel="Nodes done")
        done.legend(loc="lower right", frameon=False)
        idle.set(xlabel="Hours", ylabel="GPUs idle, hourly mean")
        for axes in (done, idle):
            axes.spines[["top", "right"]].set_visible(False)
            axes.set_ylim(bottom=0)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
