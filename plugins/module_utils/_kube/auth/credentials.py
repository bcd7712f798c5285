"""Fetches a user's token or client certificate, and fetches it again when it expires."""

from __future__ import annotations

import base64
import inspect
import math
import os
import threading
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..._common.errors import FleetError, InputError
from ..._common.text import as_text, shortened
from ..objects import Json
from . import kubeconfig
from .kubeconfig import Selected
from .login import pem

LEAST_INTERVAL = 30  # minimum seconds between two fetches, even if each returns an expired credential
MIN_LIFETIME_TO_EXPORT = 300  # seconds that a credential must still be valid to be passed to another program


@dataclass(frozen=True, repr=False)
class Credential:
    token: str | None = None
    password_login: tuple[str, str] | None = None
    certificate: bytes | None = None
    key: bytes | None = None
    expires: float = math.inf
    plugin: Json | None = None  # the exec plugin that issued the credential

    @property
    def authorization(self) -> str | None:
        if self.token:
            return f"Bearer {self.token}"
        return f"Basic {encoded(':'.join(self.password_login).encode())}" if self.password_login else None

    def as_user(self) -> Json:
        """Return the credential as the fields of a kubeconfig's user.

        If an exec plugin's credential expires soon, return the plugin, so that the program that reads the kubeconfig
        fetches its own credential.
        """
        if self.plugin and self.expires - time.time() < MIN_LIFETIME_TO_EXPORT:
            return {"exec": {**self.plugin, "interactiveMode": "Never"}}
        username, password = self.password_login or (None, None)
        return {
            "token": self.token,
            "username": username,
            "password": password,
            "client-certificate-data": encoded(self.certificate),
            "client-key-data": encoded(self.key),
        }


class Credentials:
    """Holds a user's credential and renews it when it expires. Safe to use from several threads."""

    def __init__(self, selected: Selected, persist: bool) -> None:
        self._fetch = partial(_fetch, selected, persist)
        self._lock = threading.Lock()
        self._credential, self._fetched = self._fetch(), time.monotonic()

    def current(self) -> Credential:
        with self._lock:
            if time.time() >= self._credential.expires and time.monotonic() - self._fetched >= LEAST_INTERVAL:
                self._credential, self._fetched = self._fetch(), time.monotonic()
            return self._credential


def encoded(content: bytes | None) -> str | None:
    """Return the content in base64, or None if it is empty."""
    return base64.b64encode(content).decode() if content else None


def _fetch(selected: Selected, persist: bool) -> Credential:
    """Return a fresh credential for the user. If the user has several ways to log in, choose as kubectl does."""
    user = selected.user
    certificate = pem(user, "client-certificate")
    own = Credential(certificate=certificate, key=certificate and (pem(user, "client-key") or certificate))
    if "tokenFile" in user:
        return replace(own, token=_read_token(user), expires=0)  # expires at once, as the file may be replaced
    if "token" in user:
        return replace(own, token=user["token"].strip())
    if "username" in user:
        return replace(own, password_login=(user["username"], user.get("password", "")))
    if "auth-provider" in user:
        return replace(own, token=_ask_auth_provider(selected, persist))  # a 401 response triggers the renewal
    return _run_plugin(selected) if "exec" in user and not certificate else own


def _read_token(user: Json) -> str:
    """Return the token in `tokenFile`, or the user's `token` field while that file is unreadable or empty."""
    try:
        token, problem = Path(user["tokenFile"]).read_text(errors="replace").strip(), "it is empty"
    except OSError as error:
        token, problem = "", error.strerror or str(error)
    if not token and "token" not in user:
        raise InputError(f"The token file {user['tokenFile']} cannot be used ({problem}); check tokenFile.")
    return token or str(user["token"]).strip()


def _run_plugin(selected: Selected) -> Credential:
    """Run the user's exec plugin and return the credential that it prints.

    The kubernetes library's config loader is not used, because it only logs a failure and leaves a plugin's private key
    in a file.
    """
    from kubernetes.config.dateutil import parse_rfc3339
    from kubernetes.config.exec_provider import ExecProvider
    from kubernetes.config.kube_config import ConfigNode

    plugin = selected.user["exec"]
    options = {"cwd": os.path.dirname(selected.user_file)}
    if "cluster" in inspect.signature(ExecProvider).parameters:  # old versions lack provideClusterInfo
        authority = encoded(pem(selected.cluster, "certificate-authority"))
        options["cluster"] = ConfigNode("cluster", {**selected.cluster, "certificate-authority-data": authority})
    try:
        status = ExecProvider(ConfigNode("exec", plugin), **options).run()
        token, expiry = status.get("token"), status.get("expirationTimestamp")
        certificate, key = (as_text(status.get(name)).encode() for name in ("clientCertificateData", "clientKeyData"))
        if bool(certificate) != bool(key) or not (token or certificate):
            raise ValueError("it gave neither a token, nor a certificate with its key")
        expires = parse_rfc3339(expiry).timestamp() if expiry else math.inf
        return Credential(as_text(token).strip(), None, certificate or None, key or None, expires, plugin)
    except FileNotFoundError:
        hint = shortened(as_text(plugin.get("installHint")))
        raise FleetError(
            f"The kubeconfig's credential plugin {plugin['command']} was not found; "
            f"install it where the module runs, or add its folder to PATH. {hint}".rstrip()
        ) from None
    except Exception as error:
        raise FleetError(
            f"The kubeconfig's credential plugin failed ({shortened(str(error))}); run it by hand to see why."
        ) from None


def _ask_auth_provider(selected: Selected, persist: bool) -> str:
    """Return the token of the user's auth-provider.

    The kubernetes library refreshes an expired token, and stores the new one in the user's entry.
    """
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader

    provider, loaded = selected.user["auth-provider"], Configuration()
    only_provider = kubeconfig.single("provider", {"server": selected.cluster["server"]}, {"auth-provider": provider})
    save = partial(kubeconfig.save_auth_provider, selected) if persist and selected.user_file else None
    problem = "the Python library kubernetes does not support it, or its id-token is no JWT"
    try:
        KubeConfigLoader(only_provider, config_persister=save).load_and_set(loaded)
    except Exception as error:
        problem = shortened(str(error))
    # The library has used both names, depending on its version.
    if header := loaded.api_key.get("BearerToken") or loaded.api_key.get("authorization"):
        return str(header).partition(" ")[2].strip()
    raise FleetError(
        f"The kubeconfig's auth-provider {provider.get('name')} gave no token ({problem}); "
        "log in again, or use an exec plugin."
    )
