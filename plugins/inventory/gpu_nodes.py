# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: gpu_nodes
short_description: A cluster's GPU nodes as hosts
version_added: 1.0.0
description:
  - The file's name must end in C(gpu_nodes.yml) or C(gpu_nodes.yaml).
  - Every host is in the group C(gpu_nodes), and in groups such as C(product_nvidia_l4), C(pool_training),
    C(mig_all_1g_10gb) and C(health_healthy). The pool is one of O(pools), or else the cloud's node pool.
  - The variable C(gpu_node) holds what M(gpuops.fleet.gpu_fleet_info) knows of the node in detail, with its C(labels)
    and its C(findings). C(ansible_host) is its internal address.
  - A relative path in O(kubeconfig) starts at the inventory file's folder.
  - C(gpu_fleet_cluster_id), and any kubeconfig path or context that is given here, are set for each host, so that the
    role C(gpuops.fleet.node_maintenance) works on this cluster and no other.
author:
  - The gpuops.fleet contributors (!UNKNOWN)
extends_documentation_fragment:
  - ansible.builtin.constructed
  - gpuops.fleet._connection
  - gpuops.fleet._selection
options:
  plugin:
    description: Marks the file as one for this plugin.
    type: str
    required: true
    choices: [gpuops.fleet.gpu_nodes]
"""

EXAMPLES = r"""
# prod.gpu_nodes.yml
plugin: gpuops.fleet.gpu_nodes
compose:
  ansible_user: "'ubuntu'"
groups:
  held: gpu_node.cordoned
keyed_groups:
  - {key: gpu_node.kernel, prefix: kernel}
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.plugins.inventory import BaseInventoryPlugin, Constructable
from ansible.release import __version__ as ansible_version
from ansible.utils.unsafe_proxy import wrap_var

from ..module_utils._ansible.module import connect
from ..module_utils._ansible.result import build_result
from ..module_utils._cluster.context import Context
from ..module_utils._common.errors import FleetError, InputError
from ..module_utils._common.text import did_you_mean, printable
from ..module_utils._config.declared_gpus import declared_gpus
from ..module_utils._config.module_names import INFO
from ..module_utils._config.specs import argument_spec, option_names, require_selection
from ..module_utils._config.targets import Targets
from ..module_utils._gpu.mig.models import bare_product
from ..module_utils._kube.auth import kubeconfig
from ..module_utils._operations.converge.fleet_info import inspect
from ..plugin_utils._kubeconfigs import decrypted

SPEC = {
    name: option
    for name, option in argument_spec(INFO).items()
    if name not in ("detailed", "warn", "mig_config", "sharing", "deep_health")
}
# Before 2.19, Ansible templates any text that is not marked as unsafe. From 2.19 on, it templates only text that is
# marked as trusted.
TEMPLATES_UNMARKED = tuple(map(int, ansible_version.split(".")[:2])) < (2, 19)


class InventoryModule(BaseInventoryPlugin, Constructable):  # type: ignore[misc]
    NAME = "gpuops.fleet.gpu_nodes"

    def verify_file(self, path: str) -> bool:
        return bool(super().verify_file(path)) and path.endswith(("gpu_nodes.yml", "gpu_nodes.yaml"))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        try:
            params = self._params(self._read_config_data(path), os.path.dirname(os.path.abspath(path)))
            context = Context(lambda: connect({**params, "kubeconfig": decrypted(params["kubeconfig"], self.loader)}))
            context.declared = declared_gpus(params)
            fleet = inspect(context, Targets.parse(params), detailed=True)
        except FleetError as error:
            raise AnsibleParserError(printable(str(error))) from None
        result, findings = build_result(context.outcome, with_diff=False), defaultdict(list)
        for finding in result["findings"]:
            findings[finding["subject"]].append(finding)
        login = {name: params[name] for name in ("kubeconfig", "context") if isinstance(params[name], str)}
        shared = {f"gpu_fleet_{name}": value for name, value in {**login, "cluster_id": result["cluster_id"]}.items()}
        inventory.add_group("gpu_nodes")
        for facts in result["gpu_nodes"]:
            node = {**facts, "labels": fleet.nodes[facts["name"]].labels, "findings": findings[facts["name"]]}
            self._add_host(node, shared)

    def _params(self, config: Mapping[str, Any], folder: str) -> dict[str, Any]:
        known = [*self.get_options(), *option_names(SPEC)]
        for name in (name for name in config if name not in known):
            raise InputError(f"There is no option {name}.{did_you_mean(name, known)}")
        require_selection(config)
        validated = ArgumentSpecValidator(SPEC).validate({k: v for k, v in config.items() if k in option_names(SPEC)})
        if validated.error_messages:
            raise InputError(" ".join(validated.error_messages))
        params: dict[str, Any] = {**validated.validated_parameters, "fleet_variables": True}
        if params["kubeconfig"] and isinstance(params["kubeconfig"], str):
            paths = kubeconfig.split(params["kubeconfig"])
            params["kubeconfig"] = os.pathsep.join(os.path.join(folder, path) for path in paths) or params["kubeconfig"]
        return params

    def _add_host(self, node: dict[str, Any], shared: Mapping[str, str]) -> None:
        name, strict = node["name"], self.get_option("strict")
        if name in self.inventory.hosts:
            other = self.inventory.hosts[name].vars.get("gpu_fleet_cluster_id")
            if other not in (None, shared["gpu_fleet_cluster_id"]):
                raise AnsibleParserError(f"Two clusters have a node {name}; use their inventories in separate runs.")
        self.inventory.add_host(name, group="gpu_nodes")
        for group in _groups(node):
            self.inventory.add_child(self.inventory.add_group(group), name)
        variables = {**shared, "gpu_node": node, **({"ansible_host": node["address"]} if node["address"] else {})}
        variables = wrap_var(variables) if TEMPLATES_UNMARKED else variables
        for key, value in variables.items():
            self.inventory.set_variable(name, key, value)
        self._set_composite_vars(self.get_option("compose"), variables, name, strict)
        self._add_host_to_composed_groups(self.get_option("groups"), variables, name, strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), variables, name, strict)


def _groups(node: Mapping[str, Any]) -> Iterator[str]:
    values = [("product", bare_product(node["product"] or "")), ("mig", node["mig_config"]), ("health", node["health"])]
    for prefix, value in (*values, *(("pool", pool) for pool in node["pools"])):
        if value:
            yield re.sub(r"\W", "_", f"{prefix}_{value}", flags=re.ASCII).lower()
