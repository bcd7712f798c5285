"""Opens a WebSocket to the API server with websocket-client, which the `kubernetes` library already depends on."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from ..._common.errors import FleetError
from ..auth.proxy import Proxy
from .errors import ApiError, unreachable


def frames(
    action: str, url: str, protocol: str, headers: list[str], tls: dict[str, Any], proxy: Proxy | None, timeout: float
) -> Generator[bytes, None, None]:
    """Yield each message of the WebSocket, until the server closes the connection."""
    import websocket

    require_supported(proxy)
    options = {"header": headers, "subprotocols": [protocol], "timeout": timeout, "redirect_limit": 0}
    try:
        opened = websocket.create_connection(
            url.replace("http", "ws", 1), sslopt=tls, suppress_origin=True, **options, **_proxy_options(proxy)
        )
        with closing(opened):
            while (message := opened.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
                yield message[1]
    except websocket.WebSocketBadStatusException as error:
        raise ApiError(action, error.status_code, getattr(error, "resp_body", None) or b"") from None
    except (websocket.WebSocketException, OSError) as error:
        raise unreachable(urlsplit(url).netloc, error) from None


def require_supported(proxy: Proxy | None) -> None:
    """Raise an error if the proxy is not an http:// proxy.

    The library speaks plain HTTP to any proxy, and so would send the proxy's credentials unencrypted.
    """
    if proxy and proxy.scheme != "http":
        raise FleetError(
            f"A command cannot be run in a pod through the {proxy.scheme}:// proxy at {proxy.address}; "
            "set proxy to an http:// proxy, or name the API server in no_proxy."
        )


def _proxy_options(proxy: Proxy | None) -> dict[str, Any]:
    """Return the library's options for using this proxy, or for using no proxy.

    The library reads the environment unless it gets both a proxy and a list of exempt hosts, so placeholders fill in
    whichever is not needed.
    """
    if not proxy:
        return {"http_proxy_host": "unused.invalid", "http_proxy_port": 80, "http_no_proxy": ["*"]}
    return {
        "http_proxy_host": proxy.host,
        "http_proxy_port": proxy.port,
        "http_proxy_auth": proxy.login,
        "http_no_proxy": ["none.invalid"],
    }
