"""Reads and repairs Helm's own record of a release, which is stored in Secrets or in ConfigMaps."""

from __future__ import annotations

import os

from ..api.client import Client, Scope
from ..api.resources import CONFIG_MAPS, SECRETS
from ..objects import Document, Json
from .releases import Release, as_failed, parse_release

STORAGE = {"secret": SECRETS, "configmap": CONFIG_MAPS}  # by the value of HELM_DRIVER
CURRENT, SUPERSEDED, ANY = "status notin (superseded,uninstalled)", "status=superseded", "status"


def preferred_storage() -> str:
    """Return where the user's own Helm would keep a new release."""
    return "configmap" if os.environ.get("HELM_DRIVER") in ("configmap", "configmaps") else "secret"


def read_revisions(client: Client, name: str, namespace: str, status: str = CURRENT) -> list[Release]:
    """Return the revisions whose labels match the selector `status`, newest first, from whichever storage has any."""
    for storage in sorted(STORAGE, key=lambda each: each != preferred_storage()):
        if found := client.list(STORAGE[storage], Scope(namespace, f"owner=helm,name={name},{status}")):
            return sorted((parse_release(stored, storage) for stored in found), key=lambda release: -release.revision)
    return []


def set_label(client: Client, release: Release, name: str, value: str | None) -> None:
    client.update(STORAGE[release.storage], release.stored, lambda _: {"metadata": {"labels": {name: value}}})


def mark_failed(client: Client, pending: Release) -> bool:
    """Record a pending revision as failed, as its Helm would have, so that Helm accepts the next operation.

    Return False, having written nothing, if the revision is no longer pending.
    """

    def change(stored: Document) -> Json | None:
        if stored.labels.get("status") != pending.status:
            return None
        return {"metadata": {"labels": {"status": "failed"}}, "data": as_failed(stored, pending.storage)}

    written = client.update(STORAGE[pending.storage], pending.stored, change)
    return written is not None and written.labels.get("status") == "failed"
