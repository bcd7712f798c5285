"""Chooses the cluster and the user: from a kubeconfig or the pod's service account, overridden by the options."""

from __future__ import annotations

import base64
import os
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from ..._common.errors import InputError
from ..._common.text import as_text
from ..objects import Json
from . import kubeconfig
from .connection import Connection
from .kubeconfig import Selected

DEFAULT_KUBECONFIG = "~/.kube/config"
IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")


def choose(connection: Connection) -> Selected:
    """Return the cluster and the user to work with, from the options, environment variables and kubeconfig files."""
    found = Selected() if connection.is_complete else _find(connection)
    cluster = _cluster(found.cluster, connection)
    if "server" not in cluster:
        raise InputError(f'The cluster of the context "{found.context}" has no server; add it, or set host.')
    # kubectl sends no credentials to a kubeconfig's plain HTTP server, which is usually `kubectl proxy`.
    is_plain = not connection.host and cluster["server"].startswith("http:")
    user = _user(impersonation(found.user) if is_plain else found.user, connection)
    if impersonation(user) and "as" not in user:
        raise InputError(
            "Groups, a UID or extra fields are impersonated without a user; set impersonate_user, "
            "or `as` in the kubeconfig."
        )
    if not user and found.user_name and cluster["server"].startswith("https:"):
        raise InputError(
            f'The kubeconfig has no credentials for the user "{found.user_name}" of the context "{found.context}"; '
            "add that user, or the file that defines it."
        )
    return replace(found, cluster=cluster, user=user)


def impersonation(user: Json) -> Json:
    """Return the impersonation fields that a kubeconfig's user sets."""
    return {key: user[key] for key in IMPERSONATION if user.get(key)}


def impersonation_headers(user: Json) -> list[tuple[str, str]]:
    values = {
        "User": [user.get("as")],
        "Uid": [user.get("as-uid")],
        "Group": user.get("as-groups", ()),
        **{f"Extra-{quote(as_text(key), safe='')}": extra for key, extra in user.get("as-user-extra", {}).items()},
    }
    return [(f"Impersonate-{name}", as_text(value)) for name in values for value in values[name] if value is not None]


def pem(entry: Json, key: str) -> bytes | None:
    """Return the certificate or key that an entry holds in `<key>-data`, or else in the file that `<key>` names."""
    try:
        if f"{key}-data" in entry:
            return base64.b64decode(entry[f"{key}-data"])
        return Path(entry[key]).read_bytes() if key in entry else None
    except ValueError:
        raise InputError(f"The kubeconfig's {key}-data is not base64; encode it, or name a file in {key}.") from None
    except OSError:
        raise InputError(
            f"The certificate or key file {entry[key]} cannot be read; check its path and permissions."
        ) from None


def _find(connection: Connection) -> Selected:
    """Return the cluster and user from the kubeconfig, or from the pod's service account if none is configured.

    Unlike kubectl, never fall back to the service account when a kubeconfig was named, because the service account
    belongs to another cluster.
    """
    if isinstance(connection.kubeconfig, dict):
        return kubeconfig.select(kubeconfig.merge({"": connection.kubeconfig}), connection.context, "The kubeconfig")
    named = connection.kubeconfig or os.environ.get("KUBECONFIG")
    paths = kubeconfig.split(named or DEFAULT_KUBECONFIG)
    merged = kubeconfig.merge({path: kubeconfig.read(path) for path in paths})
    if not (named or connection.context or merged["current-context"]) and (account := _service_account()):
        return account
    missing = [path for path in paths if not os.path.exists(path)]
    # A module's working directory is not the shell's, so kubectl may find a relative path that is missing here.
    if relative := next((path for path in missing if named and not os.path.isabs(path)), None):
        raise InputError(f"There is no kubeconfig at {relative} in {os.getcwd()}; give its absolute path.")
    if missing == paths:
        raise InputError(
            f"There is no kubeconfig at {named or DEFAULT_KUBECONFIG}; set kubeconfig, or host and api_key."
        )
    return kubeconfig.select(merged, connection.context, f"The kubeconfig {named or DEFAULT_KUBECONFIG}")


def _service_account() -> Selected | None:
    """Return the cluster and user of the pod's service account, or None outside a pod or with no token mounted."""
    from kubernetes import client, config

    loaded = client.Configuration()
    try:
        config.load_incluster_config(client_configuration=loaded)
    except config.ConfigException:
        return None
    except OSError as error:
        raise InputError(f"The pod's service account cannot be read ({error}); check the pod's fsGroup.") from None
    return Selected(
        {"server": loaded.host, "certificate-authority": loaded.ssl_ca_cert},
        {"tokenFile": config.incluster_config.SERVICE_TOKEN_FILENAME},
    )


def _cluster(entry: Json, connection: Connection) -> Json:
    cluster = _with_file(entry, "certificate-authority", connection.ca_cert)
    if server := connection.host or entry.get("server"):
        cluster["server"] = (server if "://" in server else f"https://{server}").rstrip("/")
    if connection.validate_certs is not None:
        cluster["insecure-skip-tls-verify"] = not connection.validate_certs
    return cluster


def _user(entry: Json, connection: Connection) -> Json:
    user = _with_file(
        _with_file(entry, "client-certificate", connection.client_cert), "client-key", connection.client_key
    )
    if connection.api_key:
        user = {**_without(user, "tokenFile"), "token": connection.api_key}
    elif connection.username and connection.password:
        user = {
            **_without(user, "token", "tokenFile"),
            "username": connection.username,
            "password": connection.password,
        }
    acting = {"as": connection.impersonate_user, "as-groups": connection.impersonate_groups}
    return {**user, **{key: value for key, value in acting.items() if value}}


def _with_file(entry: Json, key: str, path: str | None) -> Json:
    return {**_without(entry, f"{key}-data"), key: path} if path else dict(entry)


def _without(entry: Json, *keys: str) -> Json:
    return {key: value for key, value in entry.items() if key not in keys}
