"""Applies values to an operator that has no Helm release, such as one that OLM installed."""

from __future__ import annotations

from ..._cluster.context import Context
from ..._cluster.snapshot import CLUSTER_POLICIES
from ..._common.outcome import Severity
from ..._common.stored import MANAGED
from ..._gpu.operator import Operator
from ..._gpu.values.chart.policy import as_spec, embedded_config_maps
from ..._gpu.values.drift import differing_fields, fields_dropped
from ..._kube.api.resources import CONFIG_MAPS
from ..._kube.objects import Json


def apply_to_policy(context: Context, operator: Operator, values: Json, change: Json) -> None:
    """Write the embedded ConfigMaps and then patch the ClusterPolicy.

    The ConfigMaps come first, because the pods that the policy's change restarts mount them.
    """
    client = context.client
    for name, data in embedded_config_maps(values).items():
        body = {"metadata": {"name": name, "labels": {MANAGED: "true"}}, "data": data}
        live = client.get(CONFIG_MAPS, name, operator.namespace)
        if live is None:
            client.create(CONFIG_MAPS, body, operator.namespace)
        elif live.body.get("data") != data or MANAGED not in live.labels:
            patch = {**body, "data": {**dict.fromkeys(live.body.get("data") or ()), **data}}
            client.update(CONFIG_MAPS, live, lambda _, patch=patch: patch)  # type: ignore[misc]
    if operator.policy and (spec := as_spec(change)):
        written = client.update(CLUSTER_POLICIES, operator.policy, lambda _: {"spec": spec})
        if written and (dropped := differing_fields(spec, written.body["spec"])):
            context.outcome.note(fields_dropped(dropped, Severity.ERROR))
