# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The action plugin of every module. On the controller it reads variables and files, and prints progress."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._ansible.progress_file import playbook_end
from ..module_utils._common.documents import decode, load_documents
from ..module_utils._common.errors import InputError, located
from ..module_utils._common.secrets import find_secrets
from ..module_utils._common.sizes import MOST_BYTES, read_small, require_bounded, require_small
from ..module_utils._config.specs import Spec, argument_spec, option_names, require_selection
from ..module_utils._config.text_input import parse_values
from ..module_utils._config.variables import PREFIX, VARIABLES, refuse_unknown
from ..module_utils._gpu.mig.config import render_file
from ..module_utils._gpu.mig.forms import read_definitions
from ..module_utils._gpu.placement import eksctl
from ..module_utils._gpu.values.files.sources import source_of
from ..plugin_utils import _installed as installed
from ..plugin_utils import _saved_plans as saved_plans
from ..plugin_utils._kubeconfigs import decrypted, make_paths_absolute
from ..plugin_utils._report.settings import SETTINGS, read_settings

Arguments = dict[str, Any]
SELECTION = ("nodes", "selector")
MOST_VAULTED_BYTES = 5 * MOST_BYTES  # a vault is a little over four times as large as its content


class ActionModule(ActionBase):  # type: ignore[misc]
    _supports_check_mode = True
    _supports_async = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        return {**super().run(tmp, task_vars), **self._act(task_vars or {})}

    def _act(self, variables: dict[str, Any]) -> dict[str, Any]:
        return self._run_module(self._task.action.rpartition(".")[2], self._task.args, variables)

    def _run_module(self, module: str, given: Arguments, variables: dict[str, Any]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        with ExitStack() as cleanup:
            try:
                arguments = self._arguments(argument_spec(module), given, variables)
                if arguments.get("fleet_variables"):
                    self._check_playbook_variables(module, arguments, variables)
            except (InputError, AnsibleError) as error:
                result.update(failed=True, aborted=True, msg=str(error))
            else:
                is_async = bool(self._task.async_val)
                if self._is_local:
                    self._prepare_local_process()
                if self._is_local and not is_async:
                    arguments["progress_file"] = cleanup.enter_context(playbook_end(self._progress(variables)))
                name = f"gpuops.fleet.{module}"
                if self._can_skip_packing(variables) and installed.can_carry(arguments):
                    name, arguments = installed.MODULE, installed.arguments_for(module, arguments)
                result.update(self._execute_module(name, arguments, task_vars=variables, wrap_async=is_async))
        result.pop("invocation", None)  # a kubeconfig or values can hold secrets
        if result.get("failed"):
            # `failed_when` overwrites `failed`, and the roles must fail last, after their report.
            result["failure"] = result.get("msg") or "The module failed."
            result.setdefault("aborted", "summary" not in result)
        if any(find_secrets(result.get("release_values"))):
            if result.get("failed"):
                del result["release_values"]  # so that the failure can be shown
            else:
                self._task.no_log = result["_ansible_no_log"] = True  # `register` still gets them
        return result

    @property
    def _is_local(self) -> bool:
        return bool(self._connection.transport.rpartition(".")[2] == "local")

    def _can_skip_packing(self, variables: dict[str, Any]) -> bool:
        """Return whether the module runs as the controller does: on its machine, as its user and with its Python."""
        needs_packing = self._connection.become or self._task.async_val or constants.DEFAULT_KEEP_REMOTE_FILES
        return self._is_local and not needs_packing and installed.uses_own_python(self._task, self._templar, variables)

    def _prepare_local_process(self) -> None:
        """Turn on pipelining, and make the kubeconfig paths in the environment absolute.

        Without pipelining Ansible writes the arguments, with their secrets, to a file that a killed run leaves behind.
        Each task has its own worker process, so neither change reaches another task.
        """
        if not self._connection.become:  # sudo may insist on a terminal
            self._connection.set_option("pipelining", True)
        make_paths_absolute(os.environ)

    def _progress(self, variables: dict[str, Any]) -> Any:
        """Return a function that prints a progress line with the host's name."""
        host = variables.get("inventory_hostname")
        # On stderr, or the lines would corrupt the JSON callback's output.
        return lambda line: None if self._task.no_log else Display().display(f"[{host}] {line}", stderr=True)

    def _arguments(self, spec: Spec, given: Arguments, variables: dict[str, Any]) -> Arguments:
        """Return the task's arguments, filled in from variables, and with the files that they name read."""
        options = option_names(spec)
        arguments = {options.get(name, name): value for name, value in given.items()}
        if arguments.get("fleet_variables"):
            refuse_unknown(variables)
            overruled = SELECTION if arguments.keys() & SELECTION else ()  # a task's own selection is the whole of it
            declared = {
                name: v for name, v in self._from_variables(options, variables).items() if name not in overruled
            }
            arguments = {**parse_values(declared, spec), **arguments}
        require_selection(arguments)
        if self._is_local and isinstance(arguments.get("kubeconfig"), str) and arguments["kubeconfig"]:
            paths = arguments["kubeconfig"].split(os.pathsep)
            found = os.pathsep.join(self._existing("kubeconfig", path) for path in paths)
            arguments["kubeconfig"] = decrypted(found, self._loader)
        if files := arguments.get("src"):
            paths = [self._existing("src", str(path)) for path in (files if isinstance(files, list) else [files])]
            arguments["src"] = [source_of(path, arguments.get("values_key"), self._values_text) for path in paths]
        if self._is_local and arguments.get("dest") and os.path.isfile(found := self._found(str(arguments["dest"]))):
            arguments["dest"] = found
        if isinstance(arguments.get("eksctl_config"), str):
            arguments["eksctl_config"] = self._eksctl_file(arguments["eksctl_config"])
        if isinstance(path := arguments.get("mig_configs"), str) and re.fullmatch(r"[^\n:{]+", path):
            arguments["mig_configs"] = self._mig_file(path)
        return arguments

    def _check_playbook_variables(self, module: str, arguments: Arguments, variables: dict[str, Any]) -> None:
        """Refuse, before any work, what the report or a saved plan could not follow."""
        read_settings(self._variables_named((option.name for option in SETTINGS), variables))
        saved_plans.require_support(module, arguments, self._variables_named(saved_plans.OPTIONS, variables))

    def _variables_named(self, names: Iterable[str], variables: dict[str, Any]) -> Arguments:
        return self._from_variables({name: name for name in names}, variables)

    def _from_variables(self, options: dict[str, str], variables: dict[str, Any]) -> Arguments:
        """Return the templated value of each `gpu_fleet_*` variable that sets one of the module's options."""
        names = {
            options[name]: key
            for key in VARIABLES
            if key in variables and (name := key.removeprefix(PREFIX)) in options
        }
        for name in names.values():
            with located(name):
                require_bounded(variables[name])
        # As one mapping, so that Ansible drops a value of `omit`. Before 2.19 it leaves a marker instead.
        values = self._templar.template({option: variables[name] for option, name in names.items()})
        marker = variables.get("omit")
        return {option: value for option, value in values.items() if not (isinstance(marker, str) and value == marker)}

    def _values_text(self, path: str) -> str:
        content = self._content("src", path)
        with located(path):
            return decode(content)

    def _mig_file(self, path: str) -> str:
        content = self._content("mig_configs", path)
        with located(path):
            return render_file(read_definitions(content))

    def _eksctl_file(self, path: str) -> Any:
        content = self._content("eksctl_config", path)
        with located(path):
            configs = [d for d in load_documents(content) if isinstance(d, dict) and d.get("kind") == eksctl.KIND]
            if len(configs) != 1:
                raise InputError(f"holds {len(configs)} documents of kind {eksctl.KIND}; give a file with one.")
        return configs[0]

    def _content(self, option: str, path: str) -> bytes:
        """Return the content of the file that an option names, decrypted if it is vaulted."""
        found = self._existing(option, path)
        with located(path):
            require_small(os.path.getsize(found), MOST_VAULTED_BYTES)  # Ansible decrypts a vault in memory
        readable = self._loader.get_real_file(found, decrypt=True)
        try:
            with located(path):
                return read_small(readable)
        finally:
            self._loader.cleanup_tmp_file(readable)  # the plain copy of a vaulted file

    def _found(self, path: str) -> str:
        """Return the path of a file, looking where Ansible looks for files and then in the working directory."""
        try:
            return str(self._find_needle("files", path))
        except AnsibleError:
            return os.path.abspath(os.path.expanduser(path))

    def _existing(self, option: str, path: str) -> str:
        """Return the path of the file that an option names, and refuse a file that does not exist."""
        found = self._found(path)
        if not os.path.isfile(found):
            hint = "" if os.path.isabs(path) else "; give a path from the playbook or the working directory"
            raise InputError(f"{option}: there is no file {path}{hint}.")
        return found
