"""The connection options, which are those of kubernetes.core, and their K8S_AUTH_* environment variables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

ALIASES = {
    "validate_certs": "verify_ssl",
    "ca_cert": "ssl_ca_cert",
    "client_cert": "cert_file",
    "client_key": "key_file",
}
REQUEST_TIMEOUT = 30.0
PROXY_HEADERS = ("proxy_basic_auth", "basic_auth", "user_agent")
# These options are specific to one cluster. Combined with another cluster's kubeconfig, they would redirect the run or
# leak a token.
CLUSTER_SPECIFIC_OPTIONS = ("context", "host", "api_key", "username", "password", *ALIASES)


@dataclass(frozen=True, repr=False)
class Connection:
    kubeconfig: str | dict[str, Any] | None = None
    context: str | None = None
    host: str | None = None
    api_key: str | None = None
    username: str | None = None
    password: str | None = None
    validate_certs: bool | None = None
    ca_cert: str | None = None
    client_cert: str | None = None
    client_key: str | None = None
    proxy: str | None = None
    no_proxy: str | None = None
    proxy_headers: dict[str, str | None] | None = None
    persist_config: bool | None = None
    impersonate_user: str | None = None
    impersonate_groups: list[str] | None = None

    @classmethod
    def resolve(cls, options: Mapping[str, Any], environ: Mapping[str, str], own_cluster: bool = False) -> Connection:
        """Return the connection that the options describe, with K8S_AUTH_* variables for the options that are unset.

        With `own_cluster`, if the options give a kubeconfig or a context, the variables for the options that are
        specific to one cluster, such as credentials, are ignored.
        """
        given = {f.name: options[f.name] for f in fields(cls) if options.get(f.name) not in (None, "")}
        ignored = CLUSTER_SPECIFIC_OPTIONS if own_cluster and given.keys() & {"kubeconfig", "context"} else ()
        inherited = {f.name: _from_environment(f.name, environ) for f in fields(cls) if f.name not in ignored}
        return cls(**{**inherited, **given})

    @property
    def is_complete(self) -> bool:
        """Return whether the options give a host and credentials, so that no kubeconfig is needed."""
        login = self.api_key or (self.username and self.password) or (self.client_cert and self.client_key)
        return bool(self.host and login)


def _from_environment(option: str, environ: Mapping[str, str]) -> Any:
    def variable(name: str) -> str | None:
        return environ.get(f"K8S_AUTH_{name.upper()}") or None

    if option == "proxy_headers":
        return {name: value for name in PROXY_HEADERS if (value := variable(f"proxy_headers_{name}"))} or None
    text = variable(option) or variable(ALIASES.get(option, option))
    if text and option in ("validate_certs", "persist_config"):
        return text.lower() not in ("0", "false", "no")
    if text and option == "impersonate_groups":
        return [group for group in text.split(",") if group]
    return text
