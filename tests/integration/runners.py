"""Two ways to run the collection: a module's code in this process, which is quick, and ansible-playbook."""

import contextlib
import importlib
import json
import os
import re
import signal
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from plugins.module_utils._ansible.converge import Converge
from plugins.module_utils._ansible.module import connect, perform
from plugins.module_utils._ansible.stop_signals import StopSignals
from plugins.module_utils._cluster.context import Context
from plugins.module_utils._common.documents import decode
from plugins.module_utils._config.module_names import CONVERGE
from plugins.module_utils._config.specs import argument_spec

MARK = "STARTED_BY_THE_TEST_IN"


def statuses(result):
    return {node["name"]: node["status"] for node in result["nodes"]}


def reason(result, name):
    return next(node["reason"] for node in result["nodes"] if node["name"] == name)


def code(result, name):
    return codes(result)[name]


def codes(result):
    return {node["name"]: node["code"] for node in result["nodes"]}


def all_codes(result, name):
    return next(node["codes"] for node in result["nodes"] if node["name"] == name)


def finding(result, id):
    return next(found for found in result["findings"] if found["id"] == id)


def finding_ids(result):
    return {found["id"] for found in result["findings"]}


def health(modules, **options):
    return {node["name"]: node["health"] for node in modules.succeed("gpu_fleet_info", **options)["gpu_nodes"]}


def counts(requests):
    return Counter(f"{request.verb} {request.resource}" for request in requests)


def source(path):
    """A file, as the action hands it to a module."""
    return {"path": str(path), "text": decode(path.read_bytes())}


class Modules:
    def run(
        self,
        name,
        check=False,
        wrap_client=lambda client: client,
        progress=lambda line: None,
        abandoned=lambda: False,
        **arguments,
    ):
        module = importlib.import_module(f"plugins.modules.{name}")
        validated = ArgumentSpecValidator(module.ARGUMENT_SPEC).validate(arguments)
        assert not validated.error_messages
        params = validated.validated_parameters
        context = Context(lambda: wrap_client(connect(params)), check, progress, abandoned)
        result = perform(module.run, context, params, with_diff=True)
        assert "exception" not in result, result["exception"]
        return result

    def converge(self, check=False, **arguments):
        """The roles' own task. The result has the last `plan` and the `steps`."""
        validated = ArgumentSpecValidator(argument_spec(CONVERGE)).validate(arguments)
        assert not validated.error_messages
        params = validated.validated_parameters
        context = Context(lambda: connect(params), check)
        result = Converge(context, params, StopSignals(interrupts=True), with_diff=True).run()
        assert "exception" not in result, result["exception"]
        return result

    def succeed(self, name, **arguments):
        result = self.run(name, **arguments)
        assert not result["failed"], result["msg"]
        return result

    def fail(self, name, **arguments):
        result = self.run(name, **arguments)
        assert result["failed"], result
        return result

    def start(self, name, **arguments):
        return ThreadPoolExecutor(1).submit(self.run, name, **arguments)


@dataclass
class Play:
    code: int
    output: str

    @property
    def changed(self):
        return int(re.search(r"changed=(\d+)", self.output)[1])


class Playbooks:
    def __init__(self, sandbox, folder):
        self._sandbox, self.folder = sandbox, folder

    def write(self, name, content):
        (self.folder / name).write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return self.folder / name

    def arguments(self, playbook, fleet, *flags):
        fleet_file = self.write("fleet.yml", fleet)
        return ["ansible-playbook", playbook, "-e", f"@{self._sandbox.chart_variables}", "-e", f"@{fleet_file}", *flags]

    def run(self, playbook, fleet, *flags, env=None, fails=False):
        done = self._sandbox.run(*self.arguments(playbook, fleet, *flags), env=env, cwd=self.folder)
        play = Play(done.returncode, done.stdout + done.stderr)
        assert play.code == (2 if fails else 0), play.output
        assert "Traceback" not in play.output, play.output
        return play

    @contextlib.contextmanager
    def started(self, fleet, *flags):
        """A converge in the background. On leaving, whatever remains of it gets SIGKILL, as when its pod is deleted."""
        command = self._sandbox.command(*self.arguments("gpuops.fleet.converge", fleet, *flags))
        # If pytest was started with nohup or `&`, the playbook would otherwise inherit ignored stop signals.
        command = ["env", "--default-signal=HUP,INT,TERM", *command]
        silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        environment = self._sandbox.environment | {MARK: str(self.folder)}
        with subprocess.Popen(command, env=environment, start_new_session=True, **silent) as playbook:
            try:
                yield playbook
            finally:
                while survivors := self.survivors():
                    for pid in sorted(survivors, reverse=True):
                        with contextlib.suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGKILL)

    def survivors(self):
        """The ids of the processes that `started` began. Ansible's workers leave its process group."""
        found = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if f"{MARK}={self.folder}".encode() in environ.read_bytes().split(b"\0"):
                    found.append(int(environ.parent.name))
        return found

    def converge(self, fleet, *flags, **options):
        return self.run("gpuops.fleet.converge", fleet, *flags, **options)

    def play(self, fleet, *flags, env=None, fails=False, **play):
        playbook = self.write("play.yml", json.dumps([{"hosts": "localhost", "gather_facts": False, **play}]))
        return self.run(playbook, fleet or {"unrelated": 1}, *flags, env=env, fails=fails)
