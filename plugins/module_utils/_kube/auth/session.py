"""A login to one cluster as one identity, which requests, WebSockets and other programs such as Helm all use."""

from __future__ import annotations

import os
import ssl
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from ..._common.errors import FleetError, InputError
from ..api import pool, sockets
from ..api.errors import unreachable
from . import kubeconfig, login, proxy, tls
from .connection import Connection
from .credentials import Credential, Credentials, encoded

USER_AGENT = "gpuops.fleet"


class Session:
    def __init__(self, connection: Connection, required_host: str | None = None) -> None:
        try:
            if not find_spec("kubernetes"):  # it is slow to import, and only some logins need it
                raise ImportError(name="kubernetes")
            import urllib3
        except ImportError as error:
            raise FleetError(
                f"The Python library {error.name} is missing from {sys.executable}; "
                "install it there with `pip install kubernetes`, or set ansible_python_interpreter."
            ) from None
        self._urllib3: Any = urllib3
        selected = login.choose(connection)
        self._connection = replace(connection, context=selected.context)
        self._cluster, self._user = selected.cluster, selected.user
        self.host: str = self._cluster["server"]
        if required_host and self.host != required_host:
            raise FleetError(
                f"The kubeconfig changed during the run, from the server {required_host} to {self.host}; "
                "check it, and run again."
            )
        self._verify = not self._cluster.get("insecure-skip-tls-verify")
        self._server_name = self._cluster.get("tls-server-name")
        self._authority = login.pem(self._cluster, "certificate-authority") if self._verify else None
        self._proxy = proxy.choose(connection, self._cluster, os.environ)
        self._credentials = Credentials(selected, bool(connection.persist_config))
        # A connection presents its client certificate only once, so a renewed certificate needs a new pool.
        self._pool_for, self._choosing_pool = lru_cache(maxsize=1)(self._new_pool), threading.Lock()
        self._pool(self._credentials.current())  # so that a bad certificate or proxy is refused now

    def renewed(self) -> Session:
        """Return a fresh login to the same context and server, even if the kubeconfig's current-context has changed."""
        return Session(self._connection, required_host=self.host)

    def open(self, method: str, target: str, body: bytes | None, headers: dict[str, str], timeout: float) -> Any:
        """Send one request, and return the response with its body still unread."""
        credential, sent = self._credentials.current(), self._urllib3.response.HTTPHeaderDict(headers)
        for name, value in self._identity_headers(credential):
            sent.add(name, value.encode().decode("latin-1"))  # Python sends Latin-1, and the server reads UTF-8
        with self.network_errors():
            # This is the only form of request that leaves the body and repeated headers alone.
            return self._pool(credential).request_encode_url(
                method,
                self.host + target,
                body=body,
                headers=sent,
                timeout=timeout,
                retries=False,
                redirect=False,
                preload_content=False,
            )

    def frames(self, action: str, target: str, protocol: str, timeout: float) -> Generator[bytes, None, None]:
        """Open a WebSocket with this session's credentials, and return a generator of its messages."""
        credential = self._credentials.current()
        headers = [f"{name}: {value}" for name, value in self._identity_headers(credential)]
        settings = {"context": self._tls(credential.certificate, credential.key), "server_hostname": self._server_name}
        return sockets.frames(action, self.host + target, protocol, headers, settings, self._proxy, timeout)

    def require_websockets(self) -> None:
        """Raise an error now if the proxy is of a kind that `frames` would refuse later."""
        sockets.require_supported(self._proxy)

    @contextmanager
    def network_errors(self) -> Iterator[None]:
        """Turn the network errors in the `with` block into Unreachable."""
        try:
            yield
        except (self._urllib3.exceptions.HTTPError, OSError) as error:
            raise unreachable(self.host, error) from None

    def as_kubeconfig(self, context: str) -> dict[str, Any]:
        """Return a kubeconfig that gives another program this session's login, whichever options it came from."""
        cluster = {
            "server": self.host,
            "certificate-authority-data": encoded(self._authority),
            "insecure-skip-tls-verify": not self._verify,
            "tls-server-name": self._server_name,
            "proxy-url": self._proxy and self._proxy.url,
            "extensions": self._cluster.get("extensions"),  # an exec plugin may read its settings there
        }
        user = {**self._credentials.current().as_user(), **login.impersonation(self._user)}
        return kubeconfig.single(context, cluster, user)

    def _identity_headers(self, credential: Credential) -> list[tuple[str, str]]:
        headers = [("User-Agent", USER_AGENT), *login.impersonation_headers(self._user)]
        if credential.authorization:
            headers.append(("Authorization", credential.authorization))
        for name, value in headers:
            if not value.isprintable():  # Python's own error would quote the token
                raise InputError(f"The value for the header {name} holds a line break or control character; remove it.")
        return headers

    def _pool(self, credential: Credential) -> Any:
        with self._choosing_pool:
            return self._pool_for(credential.certificate, credential.key)

    def _new_pool(self, certificate: bytes | None, key: bytes | None) -> Any:
        headers = self._connection.proxy_headers or {}
        return pool.create(lambda: self._tls(certificate, key), self._server_name, self._proxy, headers)

    def _tls(self, certificate: bytes | None, key: bytes | None) -> ssl.SSLContext:
        return tls.context(self._verify, self._authority, certificate, key)
