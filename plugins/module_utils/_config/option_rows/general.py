"""The options for the connection, for every module, and for choosing nodes and pools."""

from __future__ import annotations

from ..._kube.auth.connection import ALIASES, REQUEST_TIMEOUT
from .. import parsers, pool_options
from .. import strictness as rules
from ..module_names import (
    BREAKER,
    BUNDLE,
    DRAIN,
    DRIVER,
    INFO,
    MIG,
    MODULES,
    NODE_ROLLOUT,
    PLAN,
    REBOOT,
    TAINT,
    TOLERATIONS,
    VALUES,
)
from ..schema import Group, Option
from .shared import NODES_OPTION, SELECTOR_OPTION

GROUPS = (
    Group(
        fragment="_connection",
        modules=MODULES,
        options=(
            Option(
                "kubeconfig",
                "raw",
                "A kubeconfig, as a path or as a mapping. Several paths, separated by colons, are merged as kubectl "
                "merges them.\n"
                "On a local connection the file is looked for as Ansible looks for files, and may be vaulted.",
            ),
            Option("context", "str", "The kubeconfig's context to use."),
            Option("host", "str", "The API server's URL."),
            Option("api_key", "str", "A bearer token.", no_log=True),
            Option("username", "str", "The user, for basic authentication."),
            Option("password", "str", "The password, for basic authentication.", no_log=True),
            Option(
                "validate_certs",
                "bool",
                "Whether to verify the API server's certificate.",
                aliases=(ALIASES["validate_certs"],),
            ),
            Option(
                "ca_cert",
                "path",
                "The file of the CA that signed the API server's certificate.",
                aliases=(ALIASES["ca_cert"],),
            ),
            Option("client_cert", "path", "The file of a client certificate.", aliases=(ALIASES["client_cert"],)),
            Option(
                "client_key",
                "path",
                "The file of the client certificate's key.",
                aliases=(ALIASES["client_key"],),
                no_log=False,
            ),
            Option(
                "proxy",
                "str",
                "The URL of a proxy. It overrides the kubeconfig's C(proxy-url), which overrides E(HTTPS_PROXY).\n"
                "Running a command in a pod needs an C(http://) proxy. A C(socks5://) proxy needs the Python "
                "library PySocks.",
            ),
            Option(
                "no_proxy",
                "str",
                "Hosts, domains and networks that are reached without the proxy, separated by commas.",
            ),
            Option(
                "proxy_headers",
                "dict",
                "Headers for the proxy.",
                suboptions=(
                    Option("proxy_basic_auth", "str", "V(user:password), sent as C(Proxy-Authorization).", no_log=True),
                    Option("basic_auth", "str", "V(user:password), sent as C(Authorization).", no_log=True),
                    Option("user_agent", "str", "The C(User-Agent) to send."),
                ),
            ),
            Option(
                "persist_config",
                "bool",
                "Whether to write an C(auth-provider)'s refreshed tokens back to the kubeconfig.",
            ),
            Option("impersonate_user", "str", "The user to act as, in place of the kubeconfig's C(as)."),
            Option(
                "impersonate_groups",
                "list",
                "The groups to act as, in place of the kubeconfig's C(as-groups).",
                elements="str",
                from_text="lines",
            ),
            Option("request_timeout", "str", "The deadline of each request.", default=f"{REQUEST_TIMEOUT:g}"),
            Option(
                "cluster_id",
                "str",
                "Refuse any cluster but this one. The id is the UID of the C(kube-system) namespace.",
            ),
        ),
    ),
    Group(
        fragment="_module",
        modules=MODULES,
        options=(
            Option(
                "fleet_variables",
                "bool",
                "Take each option that the task leaves out from the variable C(gpu_fleet_) plus its name, as the "
                "roles do, and refuse unknown variables with that prefix.\n"
                "A kubeconfig or context given this way also overrides the credentials in the environment.",
                default=False,
                variables=(),
            ),
            Option(
                "progress_file",
                "path",
                "Set by the collection's action plugin, which prints progress from it. Do not set it.",
                variables=(),
            ),
        ),
    ),
    Group(
        fragment="_selection",
        modules=(BUNDLE, TOLERATIONS, DRIVER, INFO, PLAN, DRAIN, REBOOT, NODE_ROLLOUT, TAINT, VALUES, MIG, BREAKER),
        options=(
            NODES_OPTION,
            SELECTOR_OPTION,
            Option(
                "pools",
                "list",
                "Groups of nodes with options of their own. Each has a C(name), a C(selector) or C(nodes), and any "
                "of the taint, label, driver, MIG, sharing, health and rollout options, which replace the task's. "
                "The MIG options are C(mig_config) and C(mig_method).\n"
                "Pools may overlap, as long as they do not set one option to different values for the same node.",
                elements="raw",
                never_blank=True,
            ),
            Option(
                "gpus",
                "int",
                "How many GPUs each node should have. A node with fewer is not healthy, and fails verification.",
                version_added="1.1.0",
                parse=parsers.at_least(1),
                strictest=rules.LEAVE_AS_IS,
            ),
            Option(
                "gpu_resources",
                "list",
                "Patterns of further resource names that mean a GPU, such as V(example.com/gpu-*).\n"
                "A pod that asks for such a resource makes its node busy, and a node that offers one is serving.",
                elements="str",
                from_text="words",
                version_added="1.1.0",
            ),
        ),
    ),
    Group(
        fragment="_pool_driver",
        modules=(DRIVER, PLAN, NODE_ROLLOUT, VALUES),
        options=(
            Option(
                "driver",
                "raw",
                "A pool's own driver, as fields of an NVIDIADriver with at least C(version). V(default) moves nodes "
                "back to the fleet's driver.\n"
                "The other fields follow the operator's values, and nodes move one by one. Outside a pool, only "
                "V(default) is allowed.",
                version_added="1.1.0",
                parse=pool_options.parse_driver,
                strictest=rules.LEAVE_AS_IS,
            ),
        ),
    ),
    Group(
        fragment="_sharing",
        modules=(INFO, PLAN, NODE_ROLLOUT, VALUES),
        options=(
            Option(
                "sharing",
                "raw",
                "How many pods share each GPU or MIG device, as C(time_slicing) or C(mps) with a number, or V(none).\n"
                "Each node is drained first, and verified by the resources that it then offers.",
                version_added="1.1.0",
                parse=pool_options.parse_sharing,
                strictest=rules.LEAVE_AS_IS,
            ),
        ),
    ),
)
