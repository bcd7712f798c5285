"""The engine's entry points, for the operations: predict a rollout, or run it on the cluster."""

from __future__ import annotations

import secrets
from dataclasses import replace
from functools import partial

from .._cluster.context import Context
from .._gpu.fleet import Fleet
from .planning.predict import Prediction, Predictor
from .running.cluster import KubernetesCluster, ServerClock
from .running.loop import Loop
from .scheduling.others import locked_nodes
from .stored.ledger import StateStore
from .stored.state import SharedState
from .work import Rollout


def predict(context: Context, rollout: Rollout, fleet: Fleet, state: SharedState) -> Prediction:
    context.reader.learn_from(fleet)
    state = replace(state, locked=locked_nodes(fleet.daemonsets))
    workloads = partial(context.reader.occupancy.occupants_with_jobs, fresh=False)
    return Predictor(rollout, fleet, state, context.reader.diagnose, workloads).predict()


def roll(context: Context, rollout: Rollout, fleet: Fleet) -> None:
    """Carry out a rollout.

    With nothing to do, and in check mode, the prediction is the outcome and nothing is written.
    """
    state = StateStore(context.client).read_leniently()
    prediction = predict(context, rollout, fleet, state if rollout.returns else state.whole())
    if context.check_mode or not prediction.has_work:
        context.outcome.absorb(prediction.outcome)
        return
    context.outcome.note(*prediction.warnings)
    run = secrets.token_hex(4)
    with KubernetesCluster(context, fleet, run) as cluster:
        if not rollout.returns:  # an account that may only cordon may also uncordon, which needs no claim
            cluster.require_permissions(prediction.candidates)
        if prediction.writes and not rollout.returns:
            cluster.announce_run()
        clock = ServerClock(context.client)
        Loop(rollout, cluster, clock, run, context.outcome, context.progress, context.abandoned).run()
