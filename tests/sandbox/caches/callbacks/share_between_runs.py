"""Lets playbook runs share packed modules and compiled plugins, in the folder that SANDBOX_CACHE names.

Ansible packs each module again in each run, and compiles a collection's plugins again in each task. It finds a packed
module by its name, so the folder must not outlive a change of the code.
"""

import os
from pathlib import Path

from ansible import constants
from ansible.plugins.callback import CallbackBase
from ansible.utils.collection_loader import _collection_finder
from sitecustomize import compile_once


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "share_between_runs"

    def v2_playbook_on_start(self, playbook):
        _collection_finder.compile = compile_once
        packed = Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache")
        if not packed.exists():
            packed.symlink_to(os.environ["SANDBOX_CACHE"])
