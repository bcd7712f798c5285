"""Writes files for kubernetes.core.helm, so that neither values nor credentials pass through Ansible's results."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._cluster.context import Context
from ..._common.documents import as_helm_input
from ..._common.errors import InputError
from ..._kube.objects import Json
from .plan import ValuesPlan

# For the Helm module and Helm, these variables override a kubeconfig, which could send the upgrade to another cluster.
OVERRIDING = ("K8S_AUTH_HOST", "K8S_AUTH_API_KEY", "K8S_AUTH_SSL_CA_CERT", "HELM_KUBE")


def hand_over(context: Context, params: Mapping[str, Any], plan: ValuesPlan) -> Json:
    """Write the values and a kubeconfig into `helm_folder`, and return the arguments for a later Helm task.

    kubernetes.core.helm lacks most connection options, so it gets a kubeconfig that holds exactly our login.
    """
    login = context.client.transport.session.as_kubeconfig(os.environ.get("K8S_AUTH_CONTEXT") or "fleet")
    folder, release, target = params["helm_folder"], plan.draft.installed.release, plan.draft.target_release
    kubeconfig = _write_private(Path(folder, "kubeconfig.json"), login)
    rollback: list[str] = []
    if release and plan.rolls_back:  # a rollback to the deployed revision, which also rewrites its objects
        rollback = ["helm", "rollback", release.name, str(release.revision), f"--namespace={release.namespace}"]
        rollback += [f"--kubeconfig={kubeconfig}", *(["--force-conflicts"] if plan.forces else [])]
    return {
        "release_name": target.name,
        "release_namespace": target.namespace,
        "chart_ref": plan.draft.request.chart_ref,
        "chart_repo_url": params["chart_repo_url"],
        "chart_version": target.chart_version,
        "force_conflicts": plan.forces,
        "rollback": rollback,
        "kubeconfig": kubeconfig,
        "values_file": _write_private(Path(folder, "values.json"), plan.draft.values),
        "environment": {
            **{name: "" for name in os.environ if name.startswith(OVERRIDING)},
            "HELM_DRIVER": target.storage,
        },
    }


def _write_private(path: Path, content: Json) -> str:
    try:
        with open(path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(as_helm_input(content))
    except OSError as error:
        raise InputError(f"helm_folder: cannot write {path} ({error.strerror}).") from None
    return str(path)
