"""Parses the options with which a task declares the operator's values."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._common.errors import InputError, located
from ..._common.sizes import require_bounded
from ..._config.steps import Step, is_recovery, parse_steps
from ..._config.targets import Targets
from ..._gpu.fleet import Fleet
from ..._gpu.mig.config import Definition
from ..._gpu.mig.forms import read_definitions
from ..._gpu.operator import DEFAULT_NAMESPACE
from ..._gpu.sharing.settings import Sharing
from ..._gpu.values.files.sources import texts_of, values_of
from ..._gpu.values.files.wrappers import Found
from ..._kube.objects import Json
from ..._kube.taints import Taint
from ..pool_drivers.request import DriverRequest
from ..taints.tolerated import Tolerated

MIG_SECTIONS = ("mig", "migManager")


@dataclass(frozen=True)
class Request:
    """What a task asks for the operator's values. `cures` is set for a recovery, which fixes broken drivers."""

    targets: Targets
    drivers: DriverRequest
    tolerated: Tolerated | None = None
    files: Mapping[str, Found] = field(default_factory=dict)  # by path
    texts: Mapping[str, str] = field(default_factory=dict)  # of those files and of the files that they name, by path
    overrides: Json | None = None
    mig_configs: Mapping[str, Definition] = field(default_factory=dict)
    mig_names: Sequence[str] = ()
    sharing: Sequence[Sharing] = ()
    chart_ref: str = ""
    chart_version: str | None = None
    cuda_version: str | None = None
    fix: bool = False
    dest: str | None = None
    values_key: str | None = None
    allow_driver_restart: bool = False
    allow_fleet_outage: bool = False
    started_at: float | None = None
    has_window: bool = False
    spares_jobs: bool = False  # some node's `drain.busy` is not `evict`
    stages: tuple[str, ...] = ()  # the declared options that only our own rollout can follow
    cures: bool = False
    emergency_patch: bool = False
    rolls_back_driver: bool = False
    retries_before: float = 0  # versions that were rejected before this time may be tried again
    force_conflicts: bool = False
    rollback_pending: bool = False
    hands_over: bool = False  # a later task runs Helm
    owner: str = "auto"
    release: str = "gpu-operator"
    namespace: str = DEFAULT_NAMESPACE
    ignore_findings: Sequence[str] = ()

    @classmethod
    def parse(cls, params: Mapping[str, Any], targets: Targets) -> Request:
        """Parse the task's options. A role that runs only some steps gets only the settings that those steps need."""
        steps, tolerated = parse_steps(params), Tolerated.parse(params, targets)

        # Files replace the release's values, so whatever we had added to those values must be added again.
        takes_all = Step.OPERATOR in steps or (Step.DRIVER in steps and params["src"])

        def serves(step: Step) -> bool:
            return bool(takes_all) or step in steps

        with located("mig_configs"):
            mig_configs = read_definitions(params["mig_configs"] or {})
        with located("overrides"):
            require_bounded(overrides := params["overrides"])
        takes_values = serves(Step.DRIVER)  # the other steps only add what they need to the installed values
        texts = texts_of(params["src"] or ())
        files = values_of([source["path"] for source in params["src"] or ()], texts, params["values_key"])
        if not takes_values:
            sections = MIG_SECTIONS if serves(Step.MIG) else ()
            overrides = {key: value for key, value in (overrides or {}).items() if key in sections} or None
        if params["cuda_version"] and not re.fullmatch(r"\d+(\.\w+)*", params["cuda_version"]):
            raise InputError(f'cuda_version: {params["cuda_version"]!r} is not a version such as "12.8".')
        tolerated_here = tolerated if serves(Step.TAINTS) or serves(Step.TOLERATIONS) else None
        return cls(
            targets,
            DriverRequest(
                targets,
                takes_declarations=takes_values,
                follows_tolerations=bool(tolerated_here),
                cures=is_recovery(params),
                rolls_back=params["rollback_driver"] and takes_values,
                started_at=params["started_at"],
                cuda_version=params["cuda_version"] if takes_values else None,
                ignore_findings=params["ignore_findings"] or (),
            ),
            files=files if takes_values else {},
            texts=texts if takes_values else {},
            overrides=overrides,
            tolerated=tolerated_here,
            mig_configs=mig_configs if serves(Step.MIG) else {},
            mig_names=targets.declared("mig_config"),
            sharing=targets.declared("sharing") if serves(Step.SHARING) else (),
            chart_ref=params["chart_ref"],
            chart_version=params["chart_version"] if takes_values else None,
            cuda_version=params["cuda_version"] if takes_values else None,
            fix=params["fix"] and takes_values,
            dest=params["dest"],
            values_key=params["values_key"],
            allow_driver_restart=targets.defaults.get("allow_driver_restart", False),
            allow_fleet_outage=params["allow_fleet_outage"],
            started_at=params["started_at"],
            has_window=bool(targets.declared("start_within") or targets.declared("start_before")),
            stages=(
                *(name for name in ("batch_by", "waves", "soak") if targets.declared(name)),
                *(["a saved plan"] if targets.approval or params.get("plan_out") else []),
            ),
            spares_jobs=any(busy != "evict" for busy in targets.declared("drain.busy")),
            cures=is_recovery(params),
            emergency_patch=params["emergency_patch"] and is_recovery(params),
            rolls_back_driver=params["rollback_driver"] and takes_values,
            retries_before=(params["started_at"] or math.inf) if targets.defaults.get("retry_failed") else 0,
            force_conflicts=params["force_conflicts"],
            rollback_pending=params["rollback_pending"],
            hands_over=bool(params.get("helm_folder")),
            owner=params["operator_owner"],
            release=params["operator_release"],
            namespace=params["operator_namespace"],
            ignore_findings=params["ignore_findings"] or (),
        )

    def taints(self, fleet: Fleet) -> list[Taint]:
        return self.tolerated.taints(fleet) if self.tolerated else []

    @property
    def declares_operator(self) -> bool:
        """Return whether the task declares anything that makes us install the operator if there is none."""
        return bool(self.files or self.overrides is not None or self.mig_configs or self.chart_version)

    @property
    def is_of_policy(self) -> bool:
        """Return whether the values come from a ClusterPolicy manifest, and so are not meant for a chart."""
        return any(found.is_policy for found in self.files.values())

    @property
    def concerns_operator(self) -> bool:
        """Return whether an option asks for work on an operator's values, even without declaring any."""
        return bool(
            self.cures
            or self.sharing
            or self.rolls_back_driver
            or self.fix
            or self.cuda_version
            or self.dest
            or self.force_conflicts
            or self.rollback_pending
        )
