"""Requests: each with a deadline, retried by the one policy, and logged in again after a 401."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Callable
from urllib.parse import urlencode

from ..._common.errors import FleetError
from ..auth.connection import REQUEST_TIMEOUT, Connection
from ..auth.session import Session
from .deadline import within
from .errors import ApiError, Interrupted, Silence, Unreachable
from .retry import RetryPolicy

SOCKET_SLACK = 5  # socket timeouts only tidy up after the deadline has passed


@dataclass(frozen=True)
class Request:
    action: str  # in RBAC's words, such as "list nodes"
    method: str
    path: str
    query: dict[str, Any] = field(default_factory=dict)
    body: Any = None
    is_final: Callable[[ApiError], bool] = lambda error: False  # an answer that is no use retrying
    is_retried: bool = True

    @property
    def target(self) -> str:
        query = urlencode({name: value for name, value in self.query.items() if value})
        return f"{self.path}?{query}" if query else self.path


class Transport:
    def __init__(
        self, connection: Connection, timeout: float = REQUEST_TIMEOUT, retry: RetryPolicy | None = None
    ) -> None:
        self.retry = retry or RetryPolicy()
        self._timeout = timeout
        self._contacted = False
        self._clock_offset = time.time() - time.monotonic()
        self._logging_in = threading.Lock()
        self.session = self._log_in(lambda: Session(connection))

    def now(self) -> float:
        """Return the API server's time, to within a second.

        Deadlines in the cluster are not judged by our own clock.
        """
        return time.monotonic() + self._clock_offset

    def send(self, request: Request) -> bytes:
        def patience(error: Exception) -> float:
            is_final = isinstance(error, ApiError) and request.is_final(error)
            return 0 if is_final or not request.is_retried else self.retry.for_request(error, self._contacted)

        def attempt() -> bytes:
            return within(self._timeout, lambda: self._read(request), Silence(self.session.host, self._timeout))

        return self.retry.run(attempt, patience)

    def stream(self, request: Request, seconds: float) -> Iterator[Any]:
        """Yield a JSON object for each line of a response that the server ends within `seconds`. Not retried."""
        silence = Silence(self.session.host, self._timeout)
        response = within(self._timeout, lambda: self._open(request, seconds + self._timeout, {}), silence)
        pending, accepted = b"", time.monotonic()
        try:
            with self.session.network_errors():
                for chunk in response.stream(None):
                    *lines, pending = (pending + chunk).split(b"\n")
                    yield from map(json.loads, lines)
        except Unreachable as error:
            raise Interrupted(error, time.monotonic() - accepted) from None
        finally:
            response.close()

    def log_in_again(self, rejected: Session) -> Session:
        """Return the session to use after a 401. Threads whose requests were rejected together share one new login."""
        with self._logging_in:
            if self.session is rejected:
                self.session = self._log_in(rejected.renewed)
            return self.session

    def _read(self, request: Request) -> bytes:
        response = self._open(request, self._timeout + SOCKET_SLACK, {"Accept-Encoding": "gzip"})
        with self.session.network_errors():
            body = bytes(response.data)
        self._contacted = True
        return body

    def _open(self, request: Request, timeout: float, headers: dict[str, str]) -> Any:
        body = None if request.body is None else json.dumps(request.body).encode()
        kind = "merge-patch+json" if request.method == "PATCH" else "json"
        headers = {"Accept": "application/json, */*", "Content-Type": f"application/{kind}", **headers}
        session = self.session
        response = session.open(request.method, request.target, body, headers, timeout)
        if response.status == 401 and self._contacted:  # a token or certificate ran out before its stated time
            response.close()
            response = self.log_in_again(session).open(request.method, request.target, body, headers, timeout)
        self._follow_clock(response.headers.get("Date"))
        if response.status >= 300:
            with session.network_errors():
                raise ApiError(request.action, response.status, response.data, response.headers.get("Retry-After"))
        return response

    def _log_in(self, start: Callable[[], Session]) -> Session:
        stalled = FleetError(
            "The kubeconfig's credential plugin did not finish in time; make sure that it does not prompt."
        )
        return within(self._timeout + SOCKET_SLACK, start, stalled)

    def _follow_clock(self, date: str | None) -> None:
        if date:
            offset = parsedate_to_datetime(date).timestamp() + 0.5 - time.monotonic()  # the header is rounded down
            if abs(offset - self._clock_offset) > 1:
                self._clock_offset = offset
