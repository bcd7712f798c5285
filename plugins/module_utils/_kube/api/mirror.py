"""A local copy of a resource's objects: list, then watch, and list again when the watch cannot go on."""

from __future__ import annotations

import threading
import time
from collections import defaultdict, deque
from typing import Callable, Generic, TypeVar

from .client import Client, Scope
from .errors import ApiError, Interrupted
from .resources import Resource, T

R = TypeVar("R")
BURST = 0.05
WATCH_SECONDS = 120
PAUSE = 0.2  # between watches, so that a server that ends them at once is not hammered
UNSERVED_PAUSE = 5
REMEMBERED_VERSIONS = 2000
LEAST_LIFE = 1  # seconds after which a watch that brought no event has shown that there was none to bring


class Changes(threading.Condition):
    """The lock that several mirrors share, so that one waiter can follow them all."""

    count = 0

    def announce(self) -> None:
        with self:
            self.count += 1
            self.notify_all()

    def wait_for_change_after(self, count: int, seconds: float, least: float = BURST) -> None:
        """Wait for a change after the given count, for a second at most, as some conditions depend on the time.

        The pause of `least` lets a burst of changes pass first.
        """
        time.sleep(min(least, seconds))
        with self:
            self.wait_for(lambda: self.count > count, min(seconds, 1))

    def until(self, condition: Callable[[], R | None], seconds: float, pause: float = BURST) -> R | None:
        """Return the condition's first true value, or None at the deadline."""
        deadline = time.monotonic() + seconds
        while True:
            seen, result = self.count, condition()
            left = deadline - time.monotonic()
            if result or left <= 0:
                return result or None
            self.wait_for_change_after(seen, left, pause)


class Mirror(Generic[T]):
    """The objects of one resource, kept current by a thread. Close it when done."""

    def __init__(
        self,
        client: Client,
        resource: Resource[T],
        scope: Scope,
        changed: Changes,
        group_by: Callable[[T], str] = lambda item: item.key,
    ) -> None:
        self._client, self._resource, self._scope = client, resource, scope
        self._changed, self._group_by = changed, group_by
        self._items: dict[str, T] = {}
        self._groups: dict[str, dict[str, T]] = defaultdict(dict)
        self._delivered: deque[str] = deque(maxlen=REMEMBERED_VERSIONS)
        self._closed = False
        self._failure: Exception | None = None
        self._version = ""
        self.edition = 0  # rises with every change
        self._list()
        threading.Thread(target=self._follow, daemon=True).start()

    def all(self) -> list[T]:
        with self._changed:
            self._check()
            return list(self._items.values())

    def group(self, name: str) -> list[T]:
        with self._changed:
            self._check()
            return list(self._groups.get(name, {}).values())

    def has_delivered(self, item: T) -> bool:
        """Return whether this version of an object has arrived. Versions are opaque, so the latest few are kept."""
        with self._changed:
            self._check()
            current = self._items.get(item.key)
            return item.version in self._delivered or (current is not None and current.version == item.version)

    def _check(self) -> None:
        """Raise the error that ended the watch, so that a stale copy is not taken for the truth."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closed = True

    def _follow(self) -> None:
        retry = self._client.transport.retry
        try:
            while not self._closed:
                retry.run(self._watch, lambda error: 0 if self._closed else retry.for_request(error, contacted=True))
                time.sleep(PAUSE)
        except Exception as error:
            self._failure = error
            self.edition += 1
            self._changed.announce()

    def _list(self) -> None:
        items, self._version = self._client.list_with_version(self._resource, self._scope)
        with self._changed:
            self._items.clear()
            self._groups.clear()
            for item in items:
                self._store(item)
            self.edition += 1
            self._changed.announce()

    def _watch(self) -> None:
        if not self._version:
            self._list()
        if not self._version:  # the kind is not installed
            time.sleep(UNSERVED_PAUSE)
            return
        self._receive()

    def _receive(self) -> None:
        """Follow a watch to its end. Raises only if the watch never worked; returning renews the patience."""
        received = False
        try:
            for kind, raw in self._client.watch(self._resource, self._scope, self._version, WATCH_SECONDS):
                if self._closed:
                    return
                received = True
                if kind != "BOOKMARK":
                    self._apply(self._resource.parse(raw), deleted=kind == "DELETED")
                self._version = raw["metadata"]["resourceVersion"]
        except ApiError as error:
            if error.status in (410, 504):  # our version is too old, or newer than a restarted server's
                self._version = ""
            elif not received:
                raise
        except Interrupted as error:  # a load balancer may cut a quiet watch long before the first bookmark
            if not received and error.lasted < LEAST_LIFE:
                raise

    def _apply(self, item: T, deleted: bool) -> None:
        with self._changed:
            if earlier := self._items.pop(item.key, None):
                group = self._group_by(earlier)
                del self._groups[group][item.key]
                if not self._groups[group]:
                    del self._groups[group]
            if not deleted:
                self._store(item)
            self.edition += 1
            self._changed.announce()

    def _store(self, item: T) -> None:
        self._delivered.append(item.version)
        self._items[item.key] = self._groups[self._group_by(item)][item.key] = item
