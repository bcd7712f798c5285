"""A login: the only place that touches the `kubernetes` library, and only for configuration and credentials."""

from __future__ import annotations

import base64
import logging
import os
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .._common.errors import FleetError
from .._common.text import shortened
from . import sockets
from .connection import Connection
from .errors import unreachable

USER_AGENT = "gpuops.fleet"
POOL_SIZE = 32


class Session:
    def __init__(self, connection: Connection) -> None:
        try:
            import kubernetes
            import urllib3
        except ImportError as error:
            raise FleetError(
                f"The Python library {error.name} is missing from {sys.executable}; "
                "install it there with `pip install kubernetes`, or set ansible_python_interpreter."
            ) from None
        self._urllib3: Any = urllib3
        self._connection = connection
        self._refreshing = threading.Lock()
        self._config = config = kubernetes.client.Configuration()
        if not connection.is_complete:
            with _credential_errors():
                _load(kubernetes.config, connection, config)
        self._override(config)
        # A credential refresh puts the kubeconfig's settings back, so keep the ones in force.
        self.host: str = config.host
        self._files = {name: getattr(config, name) for name in ("ssl_ca_cert", "cert_file", "key_file")}
        self._verify, self._proxy = config.verify_ssl, config.proxy
        if not self._verify:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        self._pool = kubernetes.client.rest.RESTClientObject(config).pool_manager

    def open(self, method: str, target: str, body: bytes | None, headers: dict[str, str], timeout: float) -> Any:
        """Send one request, and return the response with its body still unread."""
        sent = self._urllib3.response.HTTPHeaderDict(headers)
        for name, value in self._identity():
            sent.add(name, value)
        with self.network_errors():
            return self._pool.request_encode_url(  # the only form that leaves the body and repeated headers alone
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
        """The messages of a WebSocket, opened with this very login."""
        headers = [f"{name}: {value}" for name, value in self._identity()]
        tls = sockets.tls_options(self._verify, self._files, getattr(self._config, "tls_server_name", None))
        return sockets.frames(action, self.host + target, protocol, headers, tls, self._proxy_url(), timeout)

    @contextmanager
    def network_errors(self) -> Iterator[None]:
        try:
            yield
        except (self._urllib3.exceptions.HTTPError, OSError) as error:
            raise unreachable(self.host, error) from None

    def as_kubeconfig(self, context: str) -> dict[str, Any]:
        """This very login for another program, whichever options and variables it was made from."""

        def embedded(name: str) -> str | None:
            return base64.b64encode(Path(self._files[name]).read_bytes()).decode() if self._files[name] else None

        scheme, _, credential = (self._authorization() or "").partition(" ")
        login = base64.b64decode(credential).decode().split(":", 1) if scheme == "Basic" else [None, None]
        cluster = {
            "server": self.host,
            "certificate-authority-data": embedded("ssl_ca_cert") if self._verify else None,
            "insecure-skip-tls-verify": not self._verify,
            "tls-server-name": getattr(self._config, "tls_server_name", None),
            "proxy-url": self._proxy_url(),
        }
        user = {
            "token": credential.strip() if scheme.lower() == "bearer" else None,
            "username": login[0],
            "password": login[1],
            "client-certificate-data": embedded("cert_file"),
            "client-key-data": embedded("key_file"),
            "as": self._connection.impersonate_user,
            "as-groups": self._connection.impersonate_groups,
        }
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": context, "cluster": {key: value for key, value in cluster.items() if value}}],
            "users": [{"name": context, "user": {key: value for key, value in user.items() if value}}],
            "contexts": [{"name": context, "context": {"cluster": context, "user": context}}],
            "current-context": context,
        }

    def _identity(self) -> list[tuple[str, str]]:
        headers = [
            ("User-Agent", USER_AGENT),
            ("Authorization", self._authorization()),
            ("Impersonate-User", self._connection.impersonate_user),
            *(("Impersonate-Group", group) for group in self._connection.impersonate_groups or ()),
        ]
        return [(name, value) for name, value in headers if value]

    def _proxy_url(self) -> str | None:
        if not self._proxy or type(self._pool) is self._urllib3.PoolManager:  # no_proxy applies
            return None
        login = (self._connection.proxy_headers or {}).get("proxy_basic_auth")
        return str(self._proxy).replace("://", f"://{login}@", 1) if login else str(self._proxy)

    def _override(self, config: Any) -> None:
        connection = self._connection
        files = {
            "ssl_ca_cert": connection.ca_cert,
            "cert_file": connection.client_cert,
            "key_file": connection.client_key,
        }
        for path in filter(None, files.values()):
            if not os.access(path, os.R_OK):
                raise FleetError(f"The certificate or key file {path} cannot be read; check its path and permissions.")
        host = connection.host and connection.host.rstrip("/")
        headers = connection.proxy_headers
        settings = {
            **files,
            "host": host if not host or "://" in host else f"https://{host}",
            "verify_ssl": connection.validate_certs,
            "proxy": connection.proxy,
            "no_proxy": connection.no_proxy,
            "proxy_headers": self._urllib3.util.make_headers(**headers) if headers else None,
            "connection_pool_maxsize": POOL_SIZE,
        }
        for name, value in settings.items():
            if value is not None:
                setattr(config, name, value)

    def _authorization(self) -> str | None:
        connection, config = self._connection, self._config
        if connection.api_key:
            return f"Bearer {connection.api_key.strip()}"
        if connection.username and connection.password:
            return "Basic " + base64.b64encode(f"{connection.username}:{connection.password}".encode()).decode()
        if config.refresh_api_key_hook:  # runs the credential plugin again when its token is about to expire
            with self._refreshing, _credential_errors():
                config.refresh_api_key_hook(config)
        # The library has used both names, depending on its version.
        token = config.api_key.get("BearerToken") or config.api_key.get("authorization")
        return str(token).strip() if token else None


def _load(loaders: Any, connection: Connection, config: Any) -> None:
    options = {
        "context": connection.context,
        "client_configuration": config,
        "persist_config": bool(connection.persist_config),
    }
    if isinstance(connection.kubeconfig, dict):
        loaders.load_kube_config_from_dict(connection.kubeconfig, **options)
        return
    if not connection.kubeconfig and not connection.context:
        with suppress(loaders.ConfigException):
            loaders.load_incluster_config(client_configuration=config)
            return
    paths = connection.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    if not any(os.path.exists(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
        raise FleetError(f"There is no kubeconfig at {paths}; set kubeconfig, or host and api_key.")
    loaders.load_kube_config(paths, **options)


@contextmanager
def _credential_errors() -> Iterator[None]:
    """The library only logs a credential plugin's failure, and then carries on with no credentials."""
    logged: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.module == "kube_config":
                logged.append(record.getMessage())

    collector = Collector(logging.ERROR)
    logging.getLogger().addHandler(collector)
    try:
        yield
    except FleetError:
        raise
    except Exception as error:
        # A YAML error's full text quotes the line, which may hold a token.
        cause = shortened(getattr(error, "problem", None) or str(error)).rstrip(".")
        raise FleetError(f"The kubeconfig cannot be used ({cause}); check the file and the context.") from None
    finally:
        logging.getLogger().removeHandler(collector)
    if logged:
        raise FleetError(
            f"The kubeconfig's credential plugin failed ({shortened(logged[0])}); run it by hand to see why."
        )
