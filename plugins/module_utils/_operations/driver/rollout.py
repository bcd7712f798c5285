"""gpu_driver_rollout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._cluster.context import Context
from ..._cluster.snapshot import read_fleet
from ..._common.outcome import Outcome
from ..._config.settings import NodeSettings
from ..._config.targets import Targets
from ..._gpu.fleet import Fleet
from ..._rollout.engine import roll
from ..._rollout.ledger import SharedState, StateStore
from ..._rollout.survey import Survey
from .auto_upgrade_plan import AutoUpgradePlanner, with_controller
from .auto_upgrade_watch import AutoUpgradeWatcher
from .work import DriverWork


def run(context: Context, params: Mapping[str, Any]) -> None:
    targets, fleet = Targets.parse(params), read_fleet(context.client)
    context.outcome.note(*targets.gaps(fleet.nodes))
    state, started = StateStore(context.client).read(), params["started_at"] or fleet.now
    DriverRollout(
        context, fleet, state, targets.resolve(fleet.nodes), started, params["only_broken"], params["max_deletions"]
    ).run()


class DriverRollout:
    """Each node is either ours to roll, or the operator's upgrade controller's."""

    def __init__(
        self,
        context: Context,
        fleet: Fleet,
        state: SharedState,
        settings: Mapping[str, NodeSettings],
        started: float,
        only_broken: bool,
        max_deletions: int,
    ) -> None:
        self._context, self._fleet, self._state, self._started = context, fleet, state, started
        context.reader.learn_from(fleet)
        theirs = set(with_controller(context, fleet, settings, only_broken))
        followed = {name: own for name, own in settings.items() if name in theirs}
        self._follower = AutoUpgradeWatcher(
            context, AutoUpgradePlanner(context, followed, state, started, max_deletions)
        )
        self._work = DriverWork(settings, context.reader, only_broken)
        self._rollouts = {name: own.rollout for name, own in settings.items() if name not in theirs}

    def predict(self) -> tuple[Outcome, bool]:
        prediction, has_work = Survey(self._context, self._work, self._rollouts, self._started).predict(
            self._fleet, self._state
        )
        prediction.absorb(self._follower.predict(self._fleet))
        return prediction, has_work or prediction.changed

    def run(self) -> None:
        roll(self._context, self._work, self._rollouts, self._fleet, self._started)
        prediction = self._follower.predict(self._fleet)
        if self._context.check_mode or not prediction.changed:
            self._context.outcome.absorb(prediction)
        else:
            self._follower.follow(self._fleet)
