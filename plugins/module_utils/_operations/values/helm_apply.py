"""Applies planned values with Helm, without undoing anyone else's upgrade."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from ..._cluster.context import Context
from ..._common.documents import as_helm_input
from ..._common.errors import FleetError
from ..._common.secrets import redact
from ..._common.text import shortened
from ..._kube.api.lease import Lease
from ..._kube.api.resources import NAMESPACES
from ..._kube.helm.command import Helm, HelmFailed
from ..._kube.helm.releases import Release
from ..._kube.helm.storage import ANY, SUPERSEDED, mark_failed, read_revisions, set_label
from .owner import OUR_REVISION
from .plan import ValuesPlan

LEASE = "gpuops-fleet-helm"
FIRST_HELM_WITH_LABELS = (3, 13)
NO_CHART = re.compile(r"repo \S+ not found|no repositor|path \S+ not found")


class ReleaseChanged(Exception):
    """Somebody else made a revision after the plan read the release. That revision is in force."""


class HelmApply:
    """Runs Helm for one plan. `run` raises ReleaseChanged if the release is no longer as the plan read it."""

    def __init__(self, context: Context, plan: ValuesPlan, chart_repo_url: str | None) -> None:
        self._context, self._client, self._plan, self._repo_url = context, context.client, plan, chart_repo_url
        self._request, self._installed = plan.draft.request, plan.draft.installed
        target, latest = plan.draft.target_release, self._installed.latest
        self._name, self._namespace, self._chart_version = target.name, target.namespace, target.chart_version
        self._revision = latest.revision if latest else 0  # the newest revision that the plan saw or that we made
        login = self._client.transport.session.as_kubeconfig("fleet")
        self._helm = Helm(login, target.storage)

    def run(self) -> None:
        """Carry out the plan: end a pending revision, roll back and upgrade, each only if the plan says so.

        A Lease is held meanwhile. Once that Lease has expired, a later run knows that no Helm is still working on a
        revision that we left pending.
        """
        latest, release = self._installed.latest, self._installed.release
        with self._readable_errors():
            self._helm.version  # noqa: B018  # notices a missing Helm before any write
            if release is None and self._client.get(NAMESPACES, self._namespace) is None:
                self._client.create(NAMESPACES, {"metadata": {"name": self._namespace}})
            with Lease(self._client, self._namespace, LEASE, uuid.uuid4().hex).held():
                self._require_unchanged(latest.status if latest else None)
                if latest and self._plan.ends_pending:
                    self._mark_failed(latest)
                if release and self._plan.rolls_back:
                    self._roll_back(release)
                if self._plan.differs:
                    self._upgrade()

    def _require_unchanged(self, status: str | None = None) -> None:
        revisions = read_revisions(self._client, self._name, self._namespace)
        revision, found = (revisions[0].revision, revisions[0].status) if revisions else (0, None)
        if revision != self._revision or status not in (None, found):
            raise ReleaseChanged

    def _mark_failed(self, pending: Release) -> None:
        if not mark_failed(self._client, pending):
            raise ReleaseChanged
        self._context.outcome.changed = True

    def _roll_back(self, release: Release) -> None:
        """Roll the release back to this revision.

        `helm rollback` takes no labels, so a label on the latest revision says beforehand that the next one is ours.
        """
        self._context.progress(f"rolling the release {self._name} back to revision {release.revision}")
        latest = read_revisions(self._client, self._name, self._namespace)[0]
        set_label(self._client, latest, OUR_REVISION, str(latest.revision + 1))
        try:
            self._helm.run(["rollback", *self._flags(), "--", self._name, str(release.revision)])
        except HelmFailed:
            if read_revisions(self._client, self._name, self._namespace)[0].revision == latest.revision:
                set_label(self._client, latest, OUR_REVISION, None)
            raise
        self._revision = latest.revision + 1
        self._context.outcome.changed = True

    def _upgrade(self) -> None:
        """Install or upgrade the release.

        There is no --wait: Helm would wait for broken nodes, which are repaired later.
        """
        history = read_revisions(self._client, self._name, self._namespace, ANY)  # an uninstalled one counts too
        expected = history[0].revision + 1 if history else 1
        arguments = self._flags()
        arguments += [f"--version={self._chart_version}"] if self._chart_version else []
        arguments += [f"--repo={self._repo_url}"] if self._repo_url else []
        arguments += [f"--labels={OUR_REVISION}={expected}"] if self._helm.version >= FIRST_HELM_WITH_LABELS else []
        arguments += ["--", self._name, os.path.expandvars(os.path.expanduser(self._request.chart_ref))]
        made = self._helm.upgrade(arguments, as_helm_input(self._plan.draft.values), self._require_unchanged)
        if made != expected:
            self._restore_overwritten(range(expected, made))

    def _restore_overwritten(self, revisions: range) -> None:
        """Roll back to someone else's upgrade that ours has replaced, if one came between our last read and Helm's."""
        for earlier in read_revisions(self._client, self._name, self._namespace, SUPERSEDED):
            if earlier.revision in revisions:
                self._roll_back(earlier)
                raise ReleaseChanged

    def _flags(self) -> list[str]:
        forces = self._plan.forces and self._helm.version >= (4, 0)
        return [f"--namespace={self._namespace}", *(["--force-conflicts"] if forces else [])]

    @contextmanager
    def _readable_errors(self) -> Iterator[None]:
        try:
            yield
        except HelmFailed as error:
            said = redact(str(error), self._plan.draft.values, self._installed.values)
            hint = " Add NVIDIA's repository with `helm repo add`, or set gpu_fleet_chart_ref."
            message = f"Helm failed: {shortened(said, 1000).rstrip('.')}."
            raise FleetError(message + (hint if NO_CHART.search(said) else "")) from None
