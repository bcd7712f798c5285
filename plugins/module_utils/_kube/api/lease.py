"""Leases. The server enforces nothing about them; exclusion comes from versions alone."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from ..._common.errors import FleetError
from ..._common.stored import TIME, Place, Shape, require_shape
from ..._common.times import format_timestamp, parse_timestamp
from ..objects import Document, Json
from .client import Client
from .resources import LEASES

DURATION = 30
RENEWALS_PER_DURATION = 6
ACQUIRE_WITHIN = 4 * DURATION
SHAPE: Shape = {"spec?": {"renewTime?": TIME}}  # the API server checks the rest


def holder_of(lease: Document) -> str:
    return str(lease.body.get("spec", {}).get("holderIdentity", ""))


def is_expired(lease: Document, now: float) -> bool:
    """Return whether the lease has run out. Raises UnreadableFormat for a time that Python cannot hold."""
    spec, remedy = lease.body.get("spec", {}), _removal(lease.namespace, lease.name)
    require_shape(lease.body, Place(f"Lease {lease.key}", f"The Lease {lease.key}", remedy), SHAPE)
    renewed = parse_timestamp(spec["renewTime"]) if spec.get("renewTime") else lease.created
    return bool(now > renewed + spec.get("leaseDurationSeconds", DURATION))


def _removal(namespace: str, name: str) -> str:
    return f"If no other run is under way, remove it with `kubectl delete lease {name} -n {namespace}`."


class Lease:
    def __init__(self, client: Client, namespace: str, name: str, holder: str) -> None:
        self._client, self._namespace, self._name, self._holder = client, namespace, name, holder
        self._held: Document | None = None
        self._first_uid = ""

    @contextmanager
    def held(self) -> Iterator[None]:
        """Wait for the lease, keep it renewed, and give it back."""
        deadline = time.monotonic() + ACQUIRE_WITHIN
        while not self._take():
            if time.monotonic() > deadline:
                raise FleetError(
                    f"Another run has held the Lease {self._namespace}/{self._name} for too long. "
                    + _removal(self._namespace, self._name)
                )
            time.sleep(0.1)
        with self._renewed():
            yield

    @contextmanager
    def held_if_free(self) -> Iterator[bool]:
        """Try once to take the lease, and give whether that worked. If so, keep it renewed and give it back."""
        is_taken = self._take()
        with self._renewed() if is_taken else nullcontext():
            yield is_taken

    def is_unbroken(self) -> bool:
        """Return whether the lease has been ours ever since we took it. After an expiry it is another object."""
        lease = self._client.get(LEASES, self._name, self._namespace)
        return lease is not None and lease.uid == self._first_uid and not is_expired(lease, self._client.now())

    @contextmanager
    def _renewed(self) -> Iterator[None]:
        self._first_uid = self._held.uid if self._held else ""
        done = threading.Event()
        renewer = threading.Thread(target=self._keep_renewed, args=(done,), daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            with suppress(FleetError):  # it expires by itself
                if self._held:
                    self._client.delete(LEASES, self._held)

    def _spec(self) -> Json:
        renewed = format_timestamp(self._client.now(), timespec="microseconds")
        return {"spec": {"holderIdentity": self._holder, "leaseDurationSeconds": DURATION, "renewTime": renewed}}

    def _take(self) -> bool:
        body = {"metadata": {"name": self._name}, **self._spec()}
        lease = self._client.create(LEASES, body, self._namespace)
        lease = lease or self._client.get(LEASES, self._name, self._namespace)
        if lease and holder_of(lease) == self._holder:
            self._held = lease
            return True
        if lease and is_expired(lease, self._client.now()):
            self._client.delete(LEASES, lease, if_unchanged=True)
        return False

    def _keep_renewed(self, done: threading.Event) -> None:
        while not done.wait(DURATION / RENEWALS_PER_DURATION):
            with suppress(FleetError):  # the work's own requests report an outage
                self._held = self._held and self._client.update(LEASES, self._held, lambda _: self._spec())
                if self._held is None:  # it expired during an outage, and another run cleared it away
                    self._take()
