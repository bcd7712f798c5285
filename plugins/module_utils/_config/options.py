"""The groups of options that modules share. plugins/doc_fragments documents them under the same names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._common.errors import InputError
from .._gpu.deadlocks import STUCK_FOR
from .._gpu.fleet import DEFAULT_NAMESPACE
from .._kube.connection import ALIASES
from .._kube.transport import REQUEST_TIMEOUT
from .settings import CHOICES, NodeSettings
from .steps import Step

Spec = dict[str, dict[str, Any]]

_NODE = NodeSettings()
_ROLLOUT = _NODE.rollout
_DRAIN = _ROLLOUT.drain

CONNECTION: Spec = {
    "kubeconfig": {"type": "raw"},
    "context": {"type": "str"},
    "host": {"type": "str"},
    "api_key": {"type": "str", "no_log": True},
    "username": {"type": "str"},
    "password": {"type": "str", "no_log": True},
    "validate_certs": {"type": "bool", "aliases": [ALIASES["validate_certs"]]},
    "ca_cert": {"type": "path", "aliases": [ALIASES["ca_cert"]]},
    "client_cert": {"type": "path", "aliases": [ALIASES["client_cert"]]},
    "client_key": {"type": "path", "aliases": [ALIASES["client_key"]], "no_log": False},
    "proxy": {"type": "str"},
    "no_proxy": {"type": "str"},
    "proxy_headers": {
        "type": "dict",
        "options": {
            "proxy_basic_auth": {"type": "str", "no_log": True},
            "basic_auth": {"type": "str", "no_log": True},
            "user_agent": {"type": "str"},
        },
    },
    "persist_config": {"type": "bool"},
    "impersonate_user": {"type": "str"},
    "impersonate_groups": {"type": "list", "elements": "str"},
    "request_timeout": {"type": "str", "default": f"{REQUEST_TIMEOUT:g}"},
    "cluster_id": {"type": "str"},
    "fleet_variables": {"type": "bool", "default": False},
    "progress_file": {"type": "path"},
}

SELECTION: Spec = {
    "nodes": {"type": "list", "elements": "str"},
    "selector": {"type": "raw"},
    "pools": {"type": "list", "elements": "raw"},
}

TAINTS: Spec = {"taints": {"type": "raw"}}

TOLERATED: Spec = {"eksctl_config": {"type": "raw"}, "adopt_taints": {"type": "bool", "default": False}}

DAEMONSETS: Spec = {
    "daemonsets": {"type": "list", "elements": "str"},
    "wait_timeout": {"type": "str", "default": "5m"},
}

TAINTING: Spec = {
    "taint_at_admission": {"type": "bool"},
    "prune": {"type": "bool", "default": _NODE.prune},
    "toleration_check": {
        "type": "str",
        "default": _NODE.toleration_check,
        "choices": list(CHOICES["toleration_check"]),
    },
    "allow_eviction": {"type": "bool", "default": _NODE.allow_eviction},
}

ROLLOUT: Spec = {
    "max_parallel": {"type": "int", "default": _ROLLOUT.max_parallel},
    "max_unavailable": {"type": "str", "default": str(_ROLLOUT.max_unavailable)},
    "max_failures": {"type": "int", "default": _ROLLOUT.max_failures},
    "retry_failed": {"type": "bool", "default": _ROLLOUT.retry_failed},
    "node_timeout": {"type": "str"},
    "start_within": {"type": "str"},
    "start_before": {"type": "str"},
    "started_at": {"type": "float"},
    "drain": {
        "type": "dict",
        "options": {
            "scope": {"type": "str", "default": _DRAIN.scope, "choices": list(CHOICES["drain.scope"])},
            "busy": {"type": "str", "choices": list(CHOICES["drain.busy"])},
            "timeout": {"type": "str", "default": f"{_DRAIN.timeout:g}"},
            "force": {"type": "bool", "default": _DRAIN.force},
            "delete_emptydir_data": {"type": "bool", "default": _DRAIN.delete_emptydir_data},
            "ignore_do_not_disrupt": {"type": "bool", "default": _DRAIN.ignore_do_not_disrupt},
            "ignore_daemonsets": {"type": "bool", "default": _DRAIN.ignore_daemonsets},
            "disable_eviction": {"type": "bool", "default": _DRAIN.disable_eviction},
            "skip_wait_for_delete_timeout": {"type": "str"},
            "runtime_classes": {"type": "list", "elements": "str", "default": list(_DRAIN.runtime_classes)},
            "extra_selector": {"type": "raw"},
        },
    },
}


def option_names(spec: Spec) -> dict[str, str]:
    """Each name and alias, with the option that it sets."""
    return {name: option for option, details in spec.items() for name in (option, *details.get("aliases", ()))}


def require_selection(given: Mapping[str, Any]) -> None:
    """Before validation, after which a null looks like an option that was left out."""
    for name in ("nodes", "selector"):
        if name in given and given[name] is None:
            raise InputError(f"{name}: is empty, which would select every node; give a value, or leave it out.")


def drain_with_defaults(**defaults: Any) -> dict[str, Any]:
    suboptions = {
        name: {**option, "default": defaults[name]} if name in defaults else option
        for name, option in ROLLOUT["drain"]["options"].items()
    }
    return {"type": "dict", "apply_defaults": True, "options": suboptions}


DRIVER_RESTART: Spec = {"allow_driver_restart": {"type": "bool", "default": _NODE.allow_driver_restart}}

MIG_METHOD: Spec = {"mig_method": {"type": "str", "default": _NODE.mig_method, "choices": list(CHOICES["mig_method"])}}

DELETIONS: Spec = {
    "stuck_for": {"type": "str", "default": f"{STUCK_FOR:g}"},
    "max_deletions": {"type": "int", "default": 10},
    "already_deleted": {"type": "int", "default": 0},
}

BREAKER: Spec = {
    "confirm_within": {"type": "str", "default": "60"},
    "remove_finalizers": {"type": "bool", "default": False},
    "force_driver_pods": {"type": "bool", "default": False},
    "force_user_pods": {"type": "bool", "default": False},
}

OPERATOR: Spec = {
    "overrides": {"type": "dict", "aliases": ["operator_values"]},
    "src": {"type": "list", "elements": "raw", "aliases": ["operator_values_files"]},
    "values_key": {"type": "str", "no_log": False},
    "dest": {"type": "path", "aliases": ["operator_values_dest"]},
    "fix": {"type": "bool", "default": False},
    "cuda_version": {"type": "str"},
    "allow_fleet_outage": {"type": "bool", "default": False},
    "force_conflicts": {"type": "bool", "default": False},
    "rollback_driver": {"type": "bool", "default": False},
    "emergency_patch": {"type": "bool", "default": False},
    "rollback_pending": {"type": "bool", "default": False},
    "mig_config": {"type": "str"},
    "mig_configs": {"type": "raw"},
    "chart_ref": {"type": "str", "default": "nvidia/gpu-operator"},
    "chart_repo_url": {"type": "str"},
    "chart_version": {"type": "str"},
    "operator_owner": {"type": "str", "default": "auto", "choices": ["auto", "helm", "external"]},
    "operator_release": {"type": "str", "default": "gpu-operator"},
    "operator_namespace": {"type": "str", "default": DEFAULT_NAMESPACE},
    "ignore_findings": {"type": "list", "elements": "str"},
    "steps": {"type": "list", "elements": "str", "choices": [step.value for step in Step]},
}
