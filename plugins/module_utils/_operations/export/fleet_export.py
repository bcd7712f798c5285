"""gpu_fleet_export: writes a fleet file for the cluster as it is."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._cluster.context import Context
from ..._cluster.snapshot import read_cluster_id, read_fleet, read_releases
from ..._common.errors import InputError, located
from ..._common.files import create_file, start_of_file
from ..._common.outcome import Change
from ..._config.targets import Selection, Targets
from ..._gpu.operator import Operator
from ..._kube.api.client import Client
from ..._kube.api.errors import unless_forbidden
from ..._kube.helm.releases import Release
from ..._kube.reconcilers import K3S, has_helm_chart
from ..pool_drivers.request import DriverRequest
from ..values.owner import Installation, Route
from ..values.request import Request
from .describe import describe
from .render import render


def run(context: Context, params: Mapping[str, Any]) -> None:
    path, outcome = Path(params["export_dest"]).absolute(), context.outcome
    fleet = read_fleet(context)
    installed = _read_installation(context.client, fleet.operator) if fleet.operator else None
    file = describe(fleet, installed, read_cluster_id(context.client))
    text = render(file)
    outcome.returns.update(path=str(path), text=text, pool_names=[pool.name for pool in file.pools])
    content = text.encode()
    with located("export_dest"):
        existing = start_of_file(path, len(content) + 1)
        if existing == content:
            return
        if existing is not None or not (context.check_mode or create_file(path, content)):
            other = shlex.quote(f"gpu_fleet_export_dest={path.with_suffix('.new' + path.suffix)}")
            raise InputError(
                f"{path} exists with other content, and was left alone. Remove it, or write another file by "
                f"running this again with: -e {other}"
            )
    outcome.changed = True
    outcome.diff.append(Change(str(path), {}, {"text": text}))


def installation_of(operator: Operator, releases: list[Release]) -> Installation:
    """Return the installation as a converge with no options would see it."""
    targets = Targets(Selection(), {})
    return Installation.of(Request(targets, DriverRequest(targets)), operator, releases)


def _read_installation(client: Client, operator: Operator) -> Installation | None:
    """Return how the operator is installed, or None if this identity may not read its release."""
    with unless_forbidden():
        installed = installation_of(operator, read_releases(client, operator, "", ""))
        if installed.route is Route.HELM and installed.release and has_helm_chart(client, installed.release):
            return replace(installed, route=Route.COMMIT, owner=K3S)
        return installed
    return None
