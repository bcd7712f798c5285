"""Running an operation as an Ansible module. This is the only place where an exception becomes a result."""

from __future__ import annotations

import gc
import os
import sys
import traceback
from collections.abc import Mapping
from typing import Any, Callable

from ansible.module_utils.basic import AnsibleModule

from .._cluster.context import Context
from .._cluster.snapshot import require_cluster
from .._common.errors import FleetError, InputError, located
from .._common.secrets import redact
from .._common.text import printable
from .._config.declared_gpus import declared_gpus
from .._config.parsers import time_limit
from .._config.specs import Spec
from .._kube.api.client import Client
from .._kube.api.transport import Transport
from .._kube.auth.connection import Connection
from .progress_file import ProgressWriter
from .result import build_result, failure_of, warnings_of
from .stop_signals import StopSignals

Operation = Callable[[Context, Mapping[str, Any]], None]


class FleetModule(AnsibleModule):  # type: ignore[misc]
    """An AnsibleModule that keeps its arguments out of the system log."""

    def log(self, msg: str, log_args: Any = None) -> None:
        """Log nothing. Ansible would write the arguments to the system log, and they can hold secrets."""


def run_module(argument_spec: Spec, operation: Operation, takes_nodes: bool = False) -> None:
    """Run the operation as this process's Ansible module, and exit with its result.

    A stop signal interrupts an operation, unless it `takes_nodes` out of service. Such an operation sees
    `context.abandoned()` instead, so that it can give back untouched nodes and finish the others.
    """
    module, context, _ = start_module(argument_spec, takes_nodes)
    result = perform(operation, context, module.params, with_diff=module._diff)
    for warning in warnings_of(context.outcome, result["truncated"]) if module.params.get("warn", True) else ():
        module.warn(warning)
    exit_module(module, result)


def start_module(argument_spec: Spec, takes_nodes: bool) -> tuple[AnsibleModule, Context, StopSignals]:
    """Validate the arguments and catch the stop signals. The context connects when an operation first needs it."""
    _tune_interpreter()
    module = FleetModule(argument_spec=argument_spec, supports_check_mode=True)
    signals = StopSignals(interrupts=not takes_nodes)
    signals.install()
    context = Context(lambda: connect(module.params), module.check_mode, abandoned=lambda: signals.received)
    if module.params["progress_file"]:
        writer = ProgressWriter(module.params["progress_file"])
        context.progress, context.abandoned = writer.say, lambda: signals.received or writer.is_abandoned()
    return module, context, signals


def _tune_interpreter() -> None:
    """Set Python up for decoding tens of thousands of objects while other threads fetch more."""
    gc.set_threshold(100_000)  # the default would search every page of JSON for cycles, again and again
    gc.freeze()  # what was imported is no garbage
    sys.setswitchinterval(0.0005)  # by default, a request's thread waits 5 ms for its turn after each read of a socket


def exit_module(module: AnsibleModule, result: Mapping[str, Any]) -> None:
    gc.freeze()  # or Python would free a large fleet object by object, while Ansible waits for the process to end
    (module.fail_json if result["failed"] else module.exit_json)(**result)


def perform(operation: Operation, context: Context, params: Mapping[str, Any], with_diff: bool) -> dict[str, Any]:
    """Run the operation and return the module's result. After an error the result still says what had changed."""
    try:
        context.declared, context.deep_health = declared_gpus(params), bool(params.get("deep_health"))
        operation(context, params)
    except FleetError as error:
        failure = {"aborted": True, "msg": redact(str(error), params)}
    except Exception as error:  # a bug of ours; what had changed by then is still reported
        failure = {"aborted": True, **redact({"msg": f"Unexpected {error!r}", "exception": _traceback()}, params)}
    else:
        failure = {"msg": message} if (message := failure_of(context.outcome)) else {}
    if failure:
        failure["msg"] = printable(str(failure["msg"]))
    return {**build_result(context.outcome, with_diff), **failure, "failed": bool(failure)}


def _traceback() -> str:
    return "\n".join(map(printable, traceback.format_exc().splitlines()))


def connect(params: Mapping[str, Any]) -> Client:
    """Return a client for the cluster that the connection options name, after checking `cluster_id`."""
    if not isinstance(params["kubeconfig"], (str, dict, type(None))):
        raise InputError("kubeconfig: must be a path, or the file's content as a mapping.")
    with located("request_timeout"):
        timeout = time_limit(params["request_timeout"])
    client = Client(Transport(Connection.resolve(params, os.environ, own_cluster=params["fleet_variables"]), timeout))
    if params["cluster_id"]:
        require_cluster(client, params["cluster_id"])
    return client
