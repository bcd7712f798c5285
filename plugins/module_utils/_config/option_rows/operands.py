"""The options for restarting drivers, applying MIG layouts and deleting stuck pods."""

from __future__ import annotations

from .. import parsers
from .. import strictness as rules
from ..module_names import BREAKER, DRAIN, DRIVER, MIG, NODE_ROLLOUT, PLAN, REBOOT, VALUES
from ..schema import Group, Option
from .shared import MAX_DELETIONS_OPTION, STUCK_FOR_OPTION

GROUPS = (
    Group(
        fragment="_driver_restart",
        modules=(DRIVER, PLAN, NODE_ROLLOUT, VALUES),
        options=(
            Option(
                "allow_driver_restart",
                "bool",
                "Allow a working driver to be restarted when its pod is out of date, for whatever reason.\n"
                "A change of values that restarts drivers needs this for the whole fleet.",
                default=False,
                parse=parsers.boolean,
                strictest=rules.FALSE,
            ),
        ),
    ),
    Group(
        fragment="_mig_method",
        modules=(DRIVER, PLAN, DRAIN, REBOOT, NODE_ROLLOUT),
        options=(
            Option(
                "mig_method",
                "str",
                "How a MIG layout is changed or restored. Use V(exec) where the MIG manager hangs, as on Talos.\n"
                "See the option C(method) of M(gpuops.fleet.mig_config_apply).",
                default="label",
                choices=("label", "exec"),
                strictest=rules.NO_ORDER,
            ),
        ),
    ),
    Group(
        fragment="_deletions",
        modules=(DRIVER, PLAN, DRAIN, REBOOT, NODE_ROLLOUT, MIG, BREAKER),
        options=(
            STUCK_FOR_OPTION,
            MAX_DELETIONS_OPTION,
            Option(
                "already_deleted",
                "int",
                "How many pods earlier tasks of this converge have force-deleted. They count against O(max_deletions).",
                default=0,
                version_added="1.1.0",
                variables=(),
            ),
        ),
    ),
    Group(
        fragment="_breaker",
        modules=(PLAN, BREAKER),
        options=(
            Option(
                "confirm_within",
                "str",
                "How long to wait for the manager that a deleted pod had blocked to continue.",
                default="60",
            ),
            Option(
                "remove_finalizers",
                "bool",
                "Remove a stuck pod's finalizers. The cleanup that those finalizers stand for is then not done.",
                default=False,
            ),
            Option(
                "force_driver_pods",
                "bool",
                "Force-delete stuck driver pods too. Their process may live on, and keep the driver's lock.",
                default=False,
            ),
            Option(
                "force_user_pods",
                "bool",
                "Force-delete users' stuck GPU pods too. Their process may live on, beside its replacement.",
                default=False,
            ),
        ),
    ),
)
