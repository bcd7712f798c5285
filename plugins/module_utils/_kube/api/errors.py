"""The errors of API requests. Each explains in one sentence why the request failed."""

from __future__ import annotations

import json
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from ..._common.errors import FleetError
from ..._common.text import shortened


class Unreachable(FleetError):
    """The API server sent no response. `transient` is false if trying again cannot help."""

    def __init__(self, message: str, transient: bool = True) -> None:
        super().__init__(message)
        self.transient = transient


class Silence(Unreachable):
    """The API server did not respond within the request timeout."""

    def __init__(self, host: str, seconds: float) -> None:
        super().__init__(
            f"The API server at {host} did not answer within {seconds:g} seconds; "
            "check the address and the network, or raise request_timeout."
        )


class Interrupted(Unreachable):
    """The server accepted a request for a stream, and the connection broke `lasted` seconds later."""

    def __init__(self, cause: Unreachable, lasted: float) -> None:
        super().__init__(str(cause), cause.transient)
        self.lasted = lasted


class ApiError(FleetError):
    """The server answered with an error status."""

    def __init__(self, action: str, status: int, body: bytes, retry_after: str | None = None) -> None:
        try:
            answer = dict(json.loads(body))
        except (ValueError, TypeError):  # a proxy's error page
            answer = {"message": body.decode(errors="replace")}
        self.status = status
        self.detail = shortened(str(answer.get("message", ""))).rstrip(".")
        self.causes: list[dict[str, str]] = (answer.get("details") or {}).get("causes") or []
        self.retry_after = float(retry_after) if retry_after and retry_after.isdigit() else 0.0
        super().__init__(self._explain(action))

    def _explain(self, action: str) -> str:
        if self.status == 401:
            return "The API server rejected the credentials (401); check that the token or certificate is current."
        if self.status == 403:
            return f"Not allowed to {action} (403: {self.detail}); grant that permission to this identity."
        return f"The API server could not {action} ({self.status}: {self.detail})."


@contextmanager
def unless_forbidden() -> Iterator[None]:
    """Ignore a 403 response in the `with` block.

    This is for reads that only improve a decision, so that an identity without that permission can still work.
    """
    try:
        yield
    except ApiError as error:
        if error.status != 403:
            raise


def unreachable(host: str, error: BaseException) -> Unreachable:
    """Return an Unreachable error that explains a network or TLS exception, and says what to check."""
    causes = list(_causes(error))
    root = causes[-1]
    if bad := next((cause for cause in causes if isinstance(cause, ssl.SSLCertVerificationError)), None):
        return Unreachable(
            f"The certificate of the API server at {host} is not trusted ({bad.verify_message.rstrip('.')}); "
            "give the cluster's CA as ca_cert or in the kubeconfig.",
            transient=False,
        )
    if misnamed := next((cause for cause in causes if type(cause).__name__ == "CertificateError"), None):
        return Unreachable(
            f"The certificate of the API server at {host} is not trusted ({shortened(str(misnamed), 150)}); "
            "use an address that it names, or set tls-server-name in the kubeconfig.",
            transient=False,
        )
    if any(type(cause).__name__ == "ProxyError" for cause in causes):
        return Unreachable(f"The proxy did not connect us to {host} ({root}); check proxy and proxy_headers.")
    if isinstance(root, ConnectionRefusedError):
        return Unreachable(f"The connection to {host} was refused; check the address and that the API server is up.")
    if isinstance(root, ssl.SSLError) and not isinstance(root, (ssl.SSLEOFError, ssl.SSLZeroReturnError)):
        return Unreachable(f"TLS with {host} failed ({root.reason or root}); check the address and the certificates.")
    return Unreachable(f"The API server at {host} could not be reached ({shortened(str(root))}); check the address.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the exception and then each exception that it wraps, ending with the root cause."""
    while error is not None:
        yield error
        wrapped = next((argument for argument in error.args if isinstance(argument, BaseException)), None)
        error = error.__cause__ or wrapped or error.__context__
