"""Reads the evidence about GPUs that costs a request: the device plugin's log and dcgm-exporter's metrics."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property

from .._common.errors import FleetError
from .._common.text import shortened
from .._gpu.diagnosis.source import DiagnosisSource
from .._gpu.fleet import Fleet, GpuNode
from .._gpu.health import metrics
from .._gpu.health.like_nodes import LikeNodes
from .._gpu.health.metrics import Sample
from .._gpu.health.verdict import HardwareSource, Unreadable
from .._gpu.operands import Operand
from .._gpu.supply.kinds import stand_alone_plugins
from .._kube.api.client import CONCURRENCY, Client
from .._kube.pods import Pod
from .recent import Recent

EXPORTER_APP, EXPORTER_PORT = "nvidia-dcgm-exporter", 9400
FRESH_FOR = 30  # seconds; the exporter refreshes its metrics as often
METRICS_TIMEOUT = 5
MOST_FAILURES = 2 * CONCURRENCY  # with no success; the API server then has no route to pods, or we lack the right


class HardwareReader(HardwareSource):
    def __init__(self, client: Client, pods: DiagnosisSource, reads_all_metrics: bool) -> None:
        self._client, self._pods, self.reads_all_metrics = client, pods, reads_all_metrics
        self._fleet = Fleet({}, 0)
        self._logs: Recent[str] = Recent(FRESH_FOR)
        self._metrics: Recent[Sequence[Sample] | Unreadable] = Recent(FRESH_FOR)
        self._failures: list[Unreadable] = []
        self._has_read_metrics = False

    def learn_from(self, fleet: Fleet) -> None:
        if fleet.nodes is not self._fleet.nodes:
            vars(self).pop("like_nodes", None)
        self._fleet = fleet

    @cached_property
    def like_nodes(self) -> LikeNodes:  # type: ignore[override]
        return LikeNodes(self._fleet.nodes.values())

    def read_ahead(self, nodes: Iterable[GpuNode]) -> None:
        """Read the nodes' metrics side by side, if all of them are going to be asked for."""
        if self.reads_all_metrics:
            with ThreadPoolExecutor(CONCURRENCY) as pool:
                list(pool.map(self.metrics, nodes))

    def plugin_log(self, node: GpuNode) -> str:
        stand_alone = (self._pods.pod_of(daemonset, node) for daemonset in stand_alone_plugins(node))
        pod = node.pod(Operand.PLUGIN) or next(filter(None, stand_alone), None)
        if pod is None or not pod.ready:
            return ""
        return self._logs.get((pod.uid, pod.ready_changed, *node.resources.items()), lambda: self._read_log(pod))

    def metrics(self, node: GpuNode) -> Sequence[Sample] | Unreadable:
        pod = next((pod for pod in node.pods if pod.ready and pod.labels.get("app", "").startswith(EXPORTER_APP)), None)
        if pod is None:
            return Unreadable("it has no Ready dcgm-exporter pod")
        return self._metrics.get((pod.uid, pod.ready_changed), lambda: self._read_metrics(pod))

    def _read_log(self, pod: Pod) -> str:
        """Return the log of the plugin's container. A second container, if there is one, manages its config."""
        names = [container.name for container in pod.containers if not container.is_init]
        with suppress(FleetError):  # without the log, a withdrawn GPU still counts as a fault
            return self._client.log(pod, next((name for name in names if "config" not in name), names[0]))
        return ""

    def _read_metrics(self, pod: Pod) -> Sequence[Sample] | Unreadable:
        if len(self._failures) >= MOST_FAILURES and not self._has_read_metrics:
            return Unreadable(f"{len(self._failures)} other nodes' could not be read ({self._failures[0].why})")
        try:
            from prometheus_client.parser import text_string_to_metric_families

            text = self._client.get_from_pod(pod, EXPORTER_PORT, "/metrics", METRICS_TIMEOUT)
            found = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        except ImportError:
            return Unreadable("the Python library prometheus_client is missing; run `pip install prometheus_client`")
        except (FleetError, ValueError) as error:
            self._failures.append(Unreadable(shortened(str(error)).rstrip(".")))
            return self._failures[-1]
        self._has_read_metrics = True
        # The library gives a counter's sample the suffix that the exporter leaves out.
        samples = (Sample(s.name.removesuffix("_total"), s.labels.get("gpu", "?"), s.value) for s in found)
        return [each for each in samples if each.name in metrics.NAMES] or Unreadable(
            f"{pod.name} exports none of them"
        )
