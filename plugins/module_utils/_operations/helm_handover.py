"""Files for kubernetes.core.helm, so that neither values nor credentials pass through Ansible's results."""

from __future__ import annotations

import json
import os
from pathlib import Path

from .._cluster.context import Context
from .._common.errors import InputError
from .._kube.objects import Json

# The Helm module and Helm let these beat a kubeconfig, which could send the upgrade to another cluster.
OVERRIDING = ("K8S_AUTH_HOST", "K8S_AUTH_API_KEY", "K8S_AUTH_SSL_CA_CERT", "HELM_KUBE")


def hand_over(context: Context, folder: str, values: Json) -> Json:
    """The Helm module lacks most connection options, so it gets a kubeconfig that holds our very login."""
    kubeconfig = context.client.transport.session.as_kubeconfig(os.environ.get("K8S_AUTH_CONTEXT") or "fleet")
    return {
        "kubeconfig": _write_private(Path(folder, "kubeconfig.json"), kubeconfig),
        "values_file": _write_private(Path(folder, "values.json"), values),
        "environment": {name: "" for name in os.environ if name.startswith(OVERRIDING)},
    }


def _write_private(path: Path, content: Json) -> str:
    try:
        with open(path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            json.dump(content, file, ensure_ascii=False)
    except OSError as error:
        raise InputError(f"helm_folder: cannot write {path} ({error.strerror}).") from None
    return str(path)
