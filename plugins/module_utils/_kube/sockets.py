"""A WebSocket to the API server, through the library that `kubernetes` itself depends on."""

from __future__ import annotations

import ssl
from collections.abc import Generator
from contextlib import closing
from typing import Any
from urllib.parse import unquote, urlsplit

from .errors import ApiError, unreachable


def frames(
    action: str, url: str, protocol: str, headers: list[str], tls: dict[str, Any], proxy: str | None, timeout: float
) -> Generator[bytes, None, None]:
    """Each message, until the server closes the connection."""
    import websocket

    options = {"header": headers, "subprotocols": [protocol], "timeout": timeout, "redirect_limit": 0}
    try:
        opened = websocket.create_connection(
            url.replace("http", "ws", 1), sslopt=tls, suppress_origin=True, **options, **_through(proxy)
        )
        with closing(opened):
            while (message := opened.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
                yield message[1]
    except websocket.WebSocketBadStatusException as error:
        raise ApiError(action, error.status_code, getattr(error, "resp_body", None) or b"") from None
    except (websocket.WebSocketException, OSError) as error:
        raise unreachable(urlsplit(url).netloc, error) from None


def tls_options(verify: bool, files: dict[str, str | None], server_name: str | None) -> dict[str, Any]:
    options = {
        "ca_certs": files["ssl_ca_cert"],
        "certfile": files["cert_file"],
        "keyfile": files["key_file"],
        "server_hostname": server_name,
    }
    checks = {} if verify else {"cert_reqs": ssl.CERT_NONE, "check_hostname": False}
    return {**{name: value for name, value in options.items() if value}, **checks}


def _through(proxy: str | None) -> dict[str, Any]:
    """The session has decided, so the library must not consult the environment again."""
    if not proxy:
        return {"http_no_proxy": ["*"]}
    parts = urlsplit(proxy)
    login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    return {
        "http_proxy_host": parts.hostname,
        "http_proxy_port": parts.port or 80,
        "http_proxy_auth": login,
        "http_no_proxy": ["invalid"],
    }
