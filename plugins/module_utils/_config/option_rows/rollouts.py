"""The options for the budget, the drain, batches and waves."""

from __future__ import annotations

from ..._common.times import parse_duration
from .. import parsers
from .. import strictness as rules
from ..module_names import DRAIN, DRIVER, MIG, NODE_ROLLOUT, PLAN, REBOOT, VALUES
from ..schema import Group, Option
from .shared import DRAIN_OPTION

GROUPS = (
    Group(
        fragment="_rollout",
        modules=(DRIVER, PLAN, DRAIN, REBOOT, NODE_ROLLOUT, VALUES, MIG),
        options=(
            Option(
                "max_parallel",
                "int",
                "How many nodes all runs together may be working on.\n"
                "Each change starts on one node, and goes on to others only once it has worked there.",
                default=1,
                parse=parsers.at_least(1),
                strictest=rules.SMALLEST,
            ),
            Option(
                "max_unavailable",
                "str",
                "How many GPU nodes may be out of service for any reason, in the whole cluster. A percentage is "
                "rounded up.\n"
                "A node that is already out of service can be worked on at the limit. If the limit is reached and "
                "no node is about to return, the remaining nodes are skipped.",
                default="25%",
                parse=parsers.allowance,
                strictest=rules.SMALLEST_ALLOWANCE,
            ),
            Option(
                "max_reserved",
                "str",
                "How many busy nodes may be reserved at once. By default, as many as O(max_unavailable) allows "
                "beside the nodes that are already out of service.\n"
                "With a larger number, a reserved node counts only for its idle GPUs, and each run lifts "
                "reservations until the idle GPUs are within O(max_unavailable). The nodes of one ended job do not "
                "count while the run changes them.",
                version_added="1.1.0",
                parse=parsers.allowance,
                strictest=rules.UNSET_OR_SMALLEST,
            ),
            Option(
                "max_failures",
                "int",
                "How many nodes may fail, counted across runs, before a change stops. A stopped change is not "
                "applied to any further node that still works.",
                default=0,
                parse=parsers.at_least(0),
                strictest=rules.SMALLEST,
            ),
            Option(
                "retry_failed",
                "bool",
                "Try again on nodes that failed in earlier runs, and do not count those failures.",
                default=False,
                parse=parsers.boolean,
                strictest=rules.FALSE,
            ),
            Option(
                "node_timeout",
                "str",
                "How long a drained node may take until its GPUs are verified. The default is 15 minutes for MIG, "
                "10 minutes for sharing, and for a driver the time that its startup probe allows plus 10 minutes.",
                parse=parsers.time_limit,
                strictest=rules.LONGEST,
            ),
            Option(
                "start_within",
                "str",
                "Take no new node after this long.",
                parse=parse_duration,
                strictest=rules.SMALLEST,
            ),
            Option(
                "start_before",
                "str",
                "Take no new node after this time, which is the nearest V(HH:MM) in UTC, or an RFC 3339 time.",
                parse=parsers.clock_time,
                strictest=rules.ONLY_ONE_SET,
            ),
            Option(
                "started_at",
                "float",
                "When O(start_within) began to count, in seconds since the epoch, so that several tasks can share a "
                "window.",
                variables=(),
            ),
            DRAIN_OPTION,
        ),
    ),
    Group(
        fragment="_batches",
        modules=(DRIVER, PLAN, DRAIN, REBOOT, NODE_ROLLOUT, VALUES, MIG),
        options=(
            Option(
                "batch_by",
                "str",
                "Which nodes leave service together, as a batch that counts once against O(max_parallel). V(job), "
                "V(node), or the key of a node label, such as a rack's. By default V(job) under "
                "O(drain.busy=reserve), and otherwise V(node).\n"
                "A job that is larger than O(max_unavailable) is done in parts. A label's group that is larger is "
                "blocked. A label's group is never in service with two driver versions.",
                version_added="1.1.0",
                parse=parsers.batch_by,
                strictest=rules.ONLY_ONE_SET,
            ),
        ),
    ),
    Group(
        fragment="_waves",
        modules=(DRIVER, PLAN, REBOOT, NODE_ROLLOUT, VALUES, MIG),
        options=(
            Option(
                "waves",
                "list",
                "How many nodes have a change after each wave, as numbers or percentages, such as V([1, 10%, 100%]).\n"
                "Waves last across runs, and the canary is part of the first.",
                elements="str",
                from_text="words",
                version_added="1.1.0",
                parse=parsers.waves,
                strictest=rules.ONLY_ONE_SET,
            ),
            Option(
                "soak",
                "str",
                "How long the nodes of a wave must work before the next wave starts. A node that breaks meanwhile "
                "stops the change.\n"
                "Without O(waves), the first node soaks before all the others.",
                version_added="1.1.0",
                parse=parse_duration,
                strictest=rules.LONGEST,
            ),
        ),
    ),
)
