"""Creates the urllib3 connection pool that requests share, either direct or through a proxy."""

from __future__ import annotations

import socket
import ssl
import sys
import warnings
from collections.abc import Mapping
from typing import Any, Callable

from ..._common.errors import FleetError
from ..auth.proxy import Proxy

SIZE = 32
# TCP keepalive stops a load balancer from dropping a quiet connection, and notices when one has been dropped anyway.
# The systems' names differ: TCP_KEEPALIVE is macOS's TCP_KEEPIDLE.
KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, name), value) for name, value in KEEPALIVE.items() if hasattr(socket, name)),
]


def create(
    new_tls: Callable[[], ssl.SSLContext],
    server_name: str | None,
    proxy: Proxy | None,
    proxy_headers: Mapping[str, Any],
) -> Any:
    """Return a urllib3 pool manager.

    `new_tls` returns a new TLS context, which this pool may change. `proxy_headers` is the option of that name.
    """
    import urllib3

    tls = new_tls()
    # urllib3 then checks the host name itself. Before version 2, it cannot leave the check of an IP address to OpenSSL.
    tls.check_hostname = False
    if tls.verify_mode == ssl.CERT_NONE:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    options: dict[str, Any] = {"maxsize": SIZE, "socket_options": SOCKET_OPTIONS}
    options.update(ssl_context=tls, cert_reqs=tls.verify_mode, server_hostname=server_name)
    if not proxy:
        return urllib3.PoolManager(**options)
    if proxy.scheme == "socks5":  # socks5h leaves the name lookup to the proxy, as kubectl does
        return _socks_manager()(f"socks5h://{proxy.address}", *(proxy.login or ()), **options)
    if proxy.scheme == "https":
        options["proxy_ssl_context"] = new_tls()  # kubectl, too, checks the proxy against the cluster's CA
    headers = urllib3.make_headers(**{**proxy_headers, "proxy_basic_auth": proxy.login and ":".join(proxy.login)})
    return urllib3.ProxyManager(f"{proxy.scheme}://{proxy.address}", proxy_headers=headers, **options)


def _socks_manager() -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # urllib3's warning would repeat the error below
            from urllib3.contrib.socks import SOCKSProxyManager
    except ImportError:
        raise FleetError(
            f"A socks5 proxy needs the Python library PySocks, which is missing from {sys.executable}; "
            "install it there with `pip install PySocks`, or use an http:// proxy."
        ) from None
    return SOCKSProxyManager
