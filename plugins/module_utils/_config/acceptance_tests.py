"""The presets of the option `acceptance_test`, and its parser."""

from __future__ import annotations

import shlex
from dataclasses import replace
from typing import Any

from .._common.errors import InputError, located
from .._common.text import as_text, did_you_mean
from .parsers import image_name, one_of, time_limit
from .rollout_options import AcceptanceTest

# The sample uses only the first GPU that it can see. A dead GPU has no UUID in the list, only a line with an error.
ON_EACH_GPU = (
    'set -e; status=0; list=$(nvidia-smi -L) || status=$?; echo "$list"; [ $status = 0 ] || exit $status; '
    "if echo \"$list\" | grep -qiE 'unable to|error'; then exit 1; fi; "
    "gpus=$(echo \"$list\" | grep -oE '(GPU|MIG)-[0-9a-f-]{36}'); "
    'for gpu in $gpus; do echo "$gpu"; CUDA_VISIBLE_DEVICES=$gpu /cuda-samples/vectorAdd; done'
)
CUDA = AcceptanceTest(
    "nvcr.io/nvidia/k8s/cuda-sample:vectoradd-cuda12.5.0-ubuntu22.04", ("sh", "-c", ON_EACH_GPU), 600, "cuda"
)
DCGM = AcceptanceTest(
    "nvcr.io/nvidia/cloud-native/dcgm:4.6.0-1-ubuntu24.04",
    ("sh", "-c", "nv-hostengine && dcgmi diag -r 2 -j"),
    1800,
    "dcgm",
)
PRESETS = {test.preset: test for test in (CUDA, DCGM)}
KEYS = ("preset", "image", "command", "timeout")


def parse_acceptance_test(value: Any) -> AcceptanceTest:
    """Return the test for `none`, a preset's name, or a mapping, whose fields may also replace those of a preset."""
    if value == "none" or value is False:
        return AcceptanceTest()
    if isinstance(value, str) and value in PRESETS:
        return PRESETS[value]
    if not isinstance(value, dict):
        hint = did_you_mean(str(value).lower(), (*PRESETS, "none"))
        raise InputError(f"must be cuda, dcgm, none, or a mapping such as {{image: example.com/burn-in:1}}.{hint}")
    for key in (key for key in value if key not in KEYS):
        raise InputError(f"has no field {key!r}; it can have {', '.join(KEYS)}.{did_you_mean(str(key), KEYS)}")
    parsers = {"preset": one_of(*PRESETS), "image": image_name, "command": _command, "timeout": time_limit}
    fields: dict[str, Any] = {}
    for key in (key for key in KEYS if value.get(key) is not None):
        with located(key):
            fields[key] = parsers[key](value[key])
    if not (test := replace(PRESETS.get(fields.get("preset", ""), AcceptanceTest()), **fields)).image:
        raise InputError("needs an image, or a preset.")
    return test


def _command(value: Any) -> tuple[str, ...]:
    """Return the words of a command, from a list or from a line that is quoted as for a shell."""
    if isinstance(value, list) and value and not any(isinstance(word, (list, dict)) for word in value):
        return tuple(map(as_text, value))
    if not isinstance(value, str) or not value.strip():
        raise InputError("must be a list of words, or one line of them.")
    try:
        words = shlex.split(value)
    except ValueError as error:
        raise InputError(f"cannot be split into words ({error}); give a list.") from None
    if "\n" in value.strip() or any(word in ("&&", "||", "|", ">", ";") or word.endswith(";") for word in words):
        raise InputError("runs without a shell; for a script, write [sh, -c, SCRIPT].")
    return tuple(words)
