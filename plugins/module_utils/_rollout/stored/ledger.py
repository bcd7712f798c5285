"""Reading and writing the shared state, which is kept in our namespace: its pause, its Leases and the ledger."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Callable

from ..._common.stored import (
    COUNT,
    NAMESPACE,
    PAUSED,
    TEXT,
    TIME,
    Place,
    Shape,
    UnreadableFormat,
    collecting,
    known_fields,
    pack,
    unpack,
)
from ..._common.times import format_timestamp, parse_timestamp
from ..._kube.api.client import Client, Scope
from ..._kube.api.lease import Lease, holder_of, is_expired
from ..._kube.api.resources import CONFIG_MAPS, LEASES, NAMESPACES
from ..._kube.objects import Document, Json
from .progress import Progress
from .state import Failure, Rejection, SharedState

RUN_LEASE, CLAIM_LEASE = "run-", "claim"
LEDGER, LEDGER_KEY = "failures", "failures.json"
REJECTED_KEY = "rejected.json"
PROGRESS_KEY = "progress.json"
LEDGER_LENGTH = 500


class StateStore:
    def __init__(self, client: Client) -> None:
        self._client = client

    def read(self) -> SharedState:
        """Return the shared state. Raises UnreadableFormat if a part of it cannot be read."""
        return self.read_leniently().whole()

    def read_leniently(self) -> SharedState:
        """Return as much of the shared state as can be read."""
        namespace = self._client.get(NAMESPACES, NAMESPACE)
        if namespace is None:
            return SharedState()
        leases = self._client.list(LEASES, Scope(NAMESPACE))
        ledger = self._client.get(CONFIG_MAPS, LEDGER, NAMESPACE)
        unreadable: list[UnreadableFormat] = []
        alive, failures, rejections, progress = list(leases), [], [], []
        for lease in leases:
            with collecting(unreadable):
                if is_expired(lease, self._client.now()):
                    alive.remove(lease)
        with collecting(unreadable):
            failures = failures_in(ledger)
        with collecting(unreadable):
            rejections = rejections_in(ledger, since=TIME)  # retry_failed compares it with the start of the run
        with collecting(unreadable):
            progress = progress_in(ledger)
        runs = {holder_of(lease): lease.created for lease in alive if lease.name.startswith(RUN_LEASE)}
        return SharedState(
            paused=namespace.annotations.get(PAUSED),
            live_runs=frozenset(runs),
            run_starts=runs,
            failures=failures,
            rejections=rejections,
            has_dead_leases=len(alive) < len(leases),
            unreadable=unreadable,
            progress=progress,
        )

    def prepare(self) -> None:
        """Make the namespace at first need, and clear away the leases of runs that died."""
        if self._client.get(NAMESPACES, NAMESPACE) is None:
            self._client.create(NAMESPACES, {"metadata": {"name": NAMESPACE}})
        for lease in self._client.list(LEASES, Scope(NAMESPACE)):
            if is_expired(lease, self._client.now()):
                self._client.delete(LEASES, lease, if_unchanged=True)

    def run_lease(self, run: str) -> Lease:
        return Lease(self._client, NAMESPACE, RUN_LEASE + run, run)

    def claim_lease(self, run: str) -> Lease:
        return Lease(self._client, NAMESPACE, CLAIM_LEASE, run)

    def reject(self, rejection: Rejection) -> None:
        def change(ledger: Document) -> Json:
            kept = [*(each for each in rejections_in(ledger) if each.version != rejection.version), rejection]
            return {"data": {REJECTED_KEY: pack({"rejected": list(map(asdict, kept))})}}

        self.prepare()
        if ledger := self._ledger():
            self._client.update(CONFIG_MAPS, ledger, change)

    def _ledger(self) -> Document | None:
        """Return the ledger's ConfigMap, which is made at first need."""
        if self._client.get(CONFIG_MAPS, LEDGER, NAMESPACE) is None:
            self._client.create(CONFIG_MAPS, {"metadata": {"name": LEDGER}}, NAMESPACE)
        return self._client.get(CONFIG_MAPS, LEDGER, NAMESPACE)

    def remember(self, failure: Failure) -> None:
        self._ledger()
        self._rewrite(lambda known: [*(f for f in known if (f.goal, f.node) != (failure.goal, failure.node)), failure])

    def forget(self, is_over: Callable[[Failure], bool]) -> None:
        self._rewrite(lambda known: [failure for failure in known if not is_over(failure)])

    def update_progress(self, edit: Callable[[Sequence[Progress]], Sequence[Progress]]) -> None:
        def change(ledger: Document) -> Json | None:
            before = progress_in(ledger)
            after = list(edit(before))
            text = pack({"goals": list(map(_stored_progress, after))}) if after else None
            return None if after == before else {"data": {PROGRESS_KEY: text}}

        if ledger := self._ledger():
            self._client.update(CONFIG_MAPS, ledger, change)

    def _rewrite(self, edit: Callable[[list[Failure]], list[Failure]]) -> None:
        def change(ledger: Document) -> Json | None:
            before = failures_in(ledger)
            after = edit(before)[-LEDGER_LENGTH:]
            return None if after == before else {"data": {LEDGER_KEY: pack({"failures": list(map(asdict, after))})}}

        if ledger := self._client.get(CONFIG_MAPS, LEDGER, NAMESPACE):
            self._client.update(CONFIG_MAPS, ledger, change)


def failures_in(ledger: Document | None) -> list[Failure]:
    shape: Shape = {
        **dict.fromkeys(("goal", "node", "run", "since", "cause", "work?", "code?"), TEXT),
        "drains?": COUNT,
    }
    return [Failure(**known_fields(Failure, entry)) for entry in _entries(ledger, LEDGER_KEY, "failures", shape)]


def rejections_in(ledger: Document | None, since: Shape = TEXT) -> list[Rejection]:
    shape = {"version": TEXT, "node": TEXT, "since": since, "cause": TEXT}
    return [Rejection(**known_fields(Rejection, entry)) for entry in _entries(ledger, REJECTED_KEY, "rejected", shape)]


def progress_in(ledger: Document | None) -> list[Progress]:
    def moments(times: Json) -> dict[str, float]:
        return {name: parse_timestamp(time) for name, time in times.items()}

    shape: Shape = {"goal": TEXT, "verified": {"*": TIME}, "cohorts": [TEXT], "evicted": {"*": TIME}}
    return [
        Progress(entry["goal"], moments(entry["verified"]), tuple(entry["cohorts"]), moments(entry["evicted"]))
        for entry in _entries(ledger, PROGRESS_KEY, "goals", shape)
    ]


def _stored_progress(progress: Progress) -> Json:
    def times(moments: Mapping[str, float]) -> Json:
        return {name: format_timestamp(moment) for name, moment in moments.items()}

    return {**asdict(progress), "verified": times(progress.verified), "evicted": times(progress.evicted)}


def _entries(ledger: Document | None, key: str, field: str, shape: Shape) -> list[Json]:
    text = (ledger.body.get("data") or {}).get(key) if ledger else None
    place = Place.in_config_map(NAMESPACE, LEDGER, key, may_be_removed=True)
    return list(unpack(text, place, {field: [shape]})[field]) if text else []
