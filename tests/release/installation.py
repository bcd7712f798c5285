"""The collection as users get it: installed in a folder outside the checkout."""

import shutil
import subprocess
from pathlib import Path

from ansible_collections.kubernetes import core

from tests.integration.runners import Playbooks
from tests.sandbox.sandbox import ROOT

KUBERNETES_CORE = Path(next(iter(core.__path__)))


def python_of(sandbox, environment):
    """The environments are those of requirements/, which `make test-release` builds."""
    return sandbox.folder / "env/release" / environment / "bin/python"


def copy_of_the_checkout(folder):
    """What a commit of everything would hold."""
    listed = subprocess.check_output(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    for name in listed.decode().split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


class Installation:
    """An ansible-core with no collection but those that are installed here, which begin with kubernetes.core."""

    def __init__(self, sandbox, folder, environment="newest"):
        self._folder, self.collections = folder, folder / "collections/ansible_collections"
        variables = {"ANSIBLE_COLLECTIONS_PATH": str(self.collections.parent), "ANSIBLE_HOME": str(folder / "home")}
        self._sandbox = sandbox.through(python_of(sandbox, environment), **variables)
        self.playbooks = Playbooks(self._sandbox, folder)
        shutil.copytree(KUBERNETES_CORE, self.collections / "kubernetes/core")

    def galaxy(self, *arguments, fails=False):
        done = self._sandbox.run("ansible-galaxy", "collection", *arguments, cwd=self._folder)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr

    def install(self, *sources):
        self.galaxy("install", "--offline", *sources)
