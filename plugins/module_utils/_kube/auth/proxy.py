"""Chooses one proxy for requests, WebSockets and Helm. Left to themselves, the libraries would choose differently."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

from ..._common.errors import InputError
from ..objects import Json
from .connection import Connection

DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080}


@dataclass(frozen=True, repr=False)
class Proxy:
    scheme: str
    host: str
    port: int
    login: tuple[str, str] | None

    @classmethod
    def parse(cls, url: str, source: str, login: str | None) -> Proxy:
        """Parse a proxy URL. `login` is user:password, and overrides the credentials in the URL.

        Error messages name `source` and not the URL, because the URL may hold a password.
        """
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            scheme = parts.scheme.replace("socks5h", "socks5")
            port = parts.port or DEFAULT_PORTS.get(scheme)
        except ValueError:
            port = None
        if not port or not parts.hostname or scheme not in DEFAULT_PORTS:
            raise InputError(
                f"{source} is no proxy URL that can be used; give http://, https:// or socks5://HOST:PORT."
            )
        name, _, password = (login or "").partition(":")
        if not login:
            name, password = unquote(parts.username or ""), unquote(parts.password or "")
        return cls(scheme, parts.hostname, port, (name, password) if name else None)

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        """Return the proxy's URL. It includes the password, so never show it."""
        login = ":".join(quote(part, safe="") for part in self.login) + "@" if self.login else ""
        return f"{self.scheme}://{login}{self.address}"


def choose(connection: Connection, cluster: Json, environ: Mapping[str, str]) -> Proxy | None:
    """Return the proxy to use for the cluster, or None for a direct connection.

    The option `proxy` comes first. The rest is kubectl's order: the kubeconfig's proxy-url, whatever NO_PROXY says, and
    then the environment.
    """

    def variable(name: str) -> str | None:
        return environ.get(name) or environ.get(name.lower())

    server = urlsplit(cluster["server"])
    url, source, exempt = connection.proxy, "The option proxy", connection.no_proxy or variable("NO_PROXY")
    if not url and "proxy-url" in cluster:
        url, source, exempt = cluster["proxy-url"], "The kubeconfig's proxy-url", connection.no_proxy
    if not url and not _is_loopback(server.hostname or ""):
        source = f"{server.scheme.upper()}_PROXY"
        url = variable(source)
    if not url or (exempt and _is_exempt(cluster["server"], exempt)):
        return None
    return Proxy.parse(url, source, (connection.proxy_headers or {}).get("proxy_basic_auth"))


def _is_exempt(server: str, no_proxy: str) -> bool:
    from requests.utils import should_bypass_proxies

    return bool(should_bypass_proxies(server, no_proxy))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
