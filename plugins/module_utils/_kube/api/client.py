"""The API's verbs. Updates carry a version and deletes a UID, so nobody else's work is overwritten."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Callable

from ..._common.errors import FleetError
from ..objects import Json
from ..pods import Pod
from .deadline import in_background, within
from .errors import ApiError, Unreachable
from .resources import PODS, Resource, T
from .transport import Request, Transport

PAGE_SIZE = 500
CONCURRENCY = 16  # requests that one batch has in flight
LIST_RESTARTS = 3
BYTES_PER_LINE = 330  # of a log, on average, before the answer is cut
FIELD_MANAGER = "gpuops.fleet"
# A list of a built-in kind has its metadata before its items. A list of a custom resource has it after them.
TOKEN_BEFORE_ITEMS = re.compile(rb'[^\[]*"continue":"([\w-]+)"')


@dataclass(frozen=True)
class Scope:
    """Selects some of a resource's objects."""

    namespace: str = ""
    labels: str = ""
    fields: str = ""

    @property
    def query(self) -> dict[str, str]:
        return {"labelSelector": self.labels, "fieldSelector": self.fields}


EVERYTHING = Scope()


def on_node(name: str, namespace: str = "") -> Scope:
    return Scope(namespace, fields=f"spec.nodeName={name}")


class Client:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.now = transport.now

    def get(self, resource: Resource[T], name: str, namespace: str = "") -> T | None:
        found = self.get_raw(resource, name, namespace)
        return resource.parse(found) if found else None

    def get_raw(self, resource: Resource[T], name: str, namespace: str = "") -> Json | None:
        request = Request(resource.action("get", namespace, name), "GET", resource.path(namespace, name))
        return self._json(request, absent=(404,)) or None

    def first_page(self, resource: Resource[T], scope: Scope, most: int) -> tuple[Sequence[Json], bool]:
        """Return at most `most` objects, untrimmed, from one request, and whether there may be more."""
        action, path = resource.action("list", scope.namespace), resource.path(scope.namespace)
        page = self._json(Request(action, "GET", path, {**scope.query, "limit": most}), absent=(404,)) or {}
        return page.get("items") or (), bool(page.get("metadata", {}).get("continue"))

    def list(self, resource: Resource[T], scope: Scope = EVERYTHING) -> Sequence[T]:
        """Return the objects in scope. A kind that is not installed has none."""
        return self.list_with_version(resource, scope)[0]

    def serves(self, resource: Resource[T]) -> bool:
        request = Request(resource.action("list"), "GET", resource.path(), {"limit": 1})
        return self._json(request, absent=(404,)) is not None

    def list_with_version(self, resource: Resource[T], scope: Scope) -> tuple[Sequence[T], str]:
        for _ in range(LIST_RESTARTS):
            try:
                return self._pages(resource, scope)
            except ApiError as error:
                if error.status != 410:  # the continue token expired; going on would mix two moments
                    raise
        return self._pages(resource, scope)

    def watch(self, resource: Resource[T], scope: Scope, version: str, seconds: int) -> Iterator[tuple[str, Json]]:
        action = resource.action("watch", scope.namespace)
        query = {"watch": 1, "resourceVersion": version, "timeoutSeconds": seconds, "allowWatchBookmarks": "true"}
        request = Request(action, "GET", resource.path(scope.namespace), {**scope.query, **query})
        for event in self.transport.stream(request, seconds):
            if event["type"] == "ERROR":  # arrives under HTTP 200
                raise ApiError(action, event["object"].get("code", 500), json.dumps(event["object"]).encode())
            yield event["type"], event["object"]

    def create(self, resource: Resource[T], body: Json, namespace: str = "") -> T | None:
        """Create an object, or return None if it exists. That may be our own doing, if the first answer was lost."""
        query = {"fieldManager": FIELD_MANAGER}
        request = Request(resource.action("create", namespace), "POST", resource.path(namespace), query, body)
        created = self._json(request, absent=(409,))
        return resource.parse(created) if created else None

    def try_create(self, resource: Resource[T], body: Json) -> T:
        """Return the object as admission would leave it. Nothing is stored, but RBAC asks for `create` all the same."""
        query = {"fieldManager": FIELD_MANAGER, "dryRun": "All"}
        return resource.parse(self._json(Request(resource.action("create"), "POST", resource.path(), query, body)))

    def update(self, resource: Resource[T], known: T, change: Callable[[T], Json | None]) -> T | None:
        """Compare and swap: apply the merge patch that `change` computes, again on a fresh copy after a conflict.

        `change` returns None to leave the object alone. The result is the object as it now is, or None if it is gone.
        """
        unread = [known]

        def attempt() -> T | None:
            current = unread.pop() if unread else self.get(resource, known.name, known.namespace)
            if current is None or current.uid != known.uid:
                return None
            patch = change(current)
            return current if patch is None else self._patch(resource, current, patch)

        return self.transport.retry.run(attempt, self.transport.retry.for_conflict)

    def update_once(self, resource: Resource[T], known: T, change: Callable[[T], Json | None]) -> T | None:
        """Like `update`, but send the patch only once, for a write that must not arrive late.

        After a conflict or an outage the object is read again, so the caller can see whether the patch was applied.
        """
        patch = change(known)
        try:
            return known if patch is None else self._patch(resource, known, patch, is_retried=False)
        except (ApiError, Unreachable) as error:
            retry = self.transport.retry
            if not (retry.for_conflict(error) or retry.for_request(error, contacted=True)):
                raise
        current = self.get(resource, known.name, known.namespace)
        return current if current and current.uid == known.uid else None

    def delete(self, resource: Resource[T], target: T, force: bool = False, if_unchanged: bool = False) -> None:
        """Delete this very object. It is no failure that it is gone, or that another has taken its name."""
        preconditions = {"uid": target.uid, **({"resourceVersion": target.version} if if_unchanged else {})}
        options = {"preconditions": preconditions, **({"gracePeriodSeconds": 0} if force else {})}
        action = resource.action("delete", target.namespace, target.name)
        path = resource.path(target.namespace, target.name)
        self._json(Request(action, "DELETE", path, body=options), absent=(404, 409))

    def evict(self, pod: Pod) -> str | None:
        """Return None once the pod is on its way out, or why it has to stay for now."""
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        action, path = f"create pods/eviction for {pod.key}", PODS.path(pod.namespace, pod.name) + "/eviction"
        try:
            self._json(Request(action, "POST", path, body=body, is_final=_is_refusal), absent=(404, 409))
        except ApiError as error:
            if not _is_refusal(error):
                raise
            return error.causes[0]["message"] if error.causes else error.detail
        return None

    def log(self, pod: Pod, container: str, previous: bool = False, timestamps: bool = False, lines: int = 200) -> str:
        """Return the end of a container's log. Raises at once, because a dead kubelet is not worth waiting for."""
        flags = {"previous": previous and "true", "timestamps": timestamps and "true"}
        query = {"container": container, **flags, "tailLines": lines, "limitBytes": lines * BYTES_PER_LINE}
        action, path = f"get pods/log of {pod.key}", PODS.path(pod.namespace, pod.name) + "/log"
        request = Request(action, "GET", path, query, is_final=lambda error: True)
        return self.transport.send(request).decode(errors="replace")

    def get_from_pod(self, pod: Pod, port: int, path: str, seconds: float) -> str:
        """Return what the pod serves over HTTP, through the API server's proxy. An error is not retried."""
        target = f"{PODS.path(pod.namespace, pod.name)}:{port}/proxy{path}"
        request = Request(f"get pods/proxy of {pod.key}", "GET", target, is_final=lambda error: True)
        late = FleetError(f"{pod.key} did not answer within {seconds:g} seconds.")
        return within(seconds, lambda: self.transport.send(request), late).decode(errors="replace")

    def _patch(self, resource: Resource[T], known: T, patch: Json, is_retried: bool = True) -> T | None:
        action, path = resource.action("patch", known.namespace, known.name), resource.path(known.namespace, known.name)
        body = {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": known.version}}
        request = Request(action, "PATCH", path, {"fieldManager": FIELD_MANAGER}, body, is_retried=is_retried)
        written = self._json(request, absent=(404,))
        return resource.parse(written) if written else None

    def _pages(self, resource: Resource[T], scope: Scope) -> tuple[Sequence[T], str]:
        action, path = resource.action("list", scope.namespace), resource.path(scope.namespace)

        def ask(token: str) -> Future[bytes]:
            request = Request(action, "GET", path, {**scope.query, "limit": PAGE_SIZE, "continue": token})
            return in_background(lambda: self.transport.send(request))

        items: list[T] = []
        asked, absent = ask(""), (404,) if "/" in resource.api_version else ()
        while (answer := _unless_absent(asked.result, absent)) is not None:
            if early := TOKEN_BEFORE_ITEMS.match(answer):
                asked = ask(early[1].decode())  # the server works on the next page while we decode this one
            page, absent = self._decoded(answer), ()  # only the first page can show that a kind is not installed
            items += map(resource.parse, page.pop("items", None) or ())
            if not (token := page["metadata"].get("continue")):
                return items, page["metadata"]["resourceVersion"]
            if not early:
                asked = ask(token)
        return [], ""

    def _json(self, request: Request, absent: tuple[int, ...] = ()) -> Any:
        answer = _unless_absent(lambda: self.transport.send(request), absent)
        return None if answer is None else self._decoded(answer)

    def _decoded(self, answer: bytes) -> Any:
        try:
            return json.loads(answer)
        except ValueError:
            host = self.transport.session.host
            raise FleetError(f"The server at {host} is not a Kubernetes API server; check the address.") from None


def _unless_absent(answer: Callable[[], bytes], absent: tuple[int, ...]) -> bytes | None:
    """Return the answer, or None if the server gives one of the `absent` statuses."""
    try:
        return answer()
    except ApiError as error:
        if error.status in absent:
            return None
        raise


def _is_refusal(error: ApiError) -> bool:
    """Return whether the server refused to evict this pod, as opposed to being in trouble itself."""
    named = any(cause.get("reason") in ("DisruptionBudget", "NamespaceTerminating") for cause in error.causes)
    return named or any(text in error.detail for text in ("more than one PodDisruptionBudget", "denied "))
