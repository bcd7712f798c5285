# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Carries saved plans between the controller's files or AWX's artifacts and the module that makes and applies them."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Mapping
from typing import Any

from ..module_utils._common.errors import InputError
from ..module_utils._common.stored import FORMAT
from ..module_utils._config import module_names

OPTIONS = ("plan_out", "plan_in")
ARTIFACT = "artifact"  # as the value of either option
# AWX merges artifacts by their top-level key, so each cluster has its own. A name in `gpu_fleet_` would be an option.
ARTIFACT_PREFIX = "gpuops_fleet_plan_"
# These modules change nothing that a plan is about, and must work while a plan is in the fleet file.
INDIFFERENT = (module_names.INFO, module_names.PLAN, module_names.PAUSE, module_names.EXPORT, module_names.BUNDLE)
NEW_PLAN = "save a new plan with --check and gpu_fleet_plan_out"


def require_support(module: str, arguments: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Refuse `plan_in` and `plan_out` for a module that would do its work regardless of them."""
    evicts_nothing = module == module_names.DRAIN and arguments.get("state") in ("cordoned", "uncordoned")
    if module not in (module_names.CONVERGE, *INDIFFERENT) and not evicts_nothing:
        for name in (name for name, value in given.items() if value):
            raise InputError(
                f"gpu_fleet_{name}: {module} works without a saved plan; only converge, driver_recovery and their "
                "roles have one. Leave the variable out."
            )


def as_artifact(plan: Mapping[str, Any]) -> dict[str, str]:
    """Return a cluster's plan as an artifact. It is compressed to fit AWX's limit, and no template can hide in it."""
    document = json.dumps({"format": FORMAT, "clusters": {plan["cluster_id"]: plan}})
    name = ARTIFACT_PREFIX + re.sub(r"\W", "_", plan["cluster_id"])
    return {name: base64.b64encode(zlib.compress(document.encode(), 9)).decode()}


def in_artifacts(variables: Mapping[str, Any]) -> list[Any]:
    """Return the plans that earlier jobs of the workflow have published."""
    if not (names := [name for name in variables if name.startswith(ARTIFACT_PREFIX)]):
        raise InputError("no earlier job has published a plan; run one in check mode with gpu_fleet_plan_out first.")
    try:
        documents = [zlib.decompress(base64.b64decode(str(variables[name]))) for name in names]
    except (ValueError, zlib.error):
        raise InputError(f"an artifact {ARTIFACT_PREFIX}... is damaged; {NEW_PLAN}.") from None
    return [plan for document in documents for plan in in_file(document)]


def in_file(content: bytes) -> list[Any]:
    try:
        return in_document(json.loads(content))
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not JSON ({error}); {NEW_PLAN}.") from None


def in_document(document: Any) -> list[Any]:
    """Return the plan of each cluster that has one."""
    kinds = {"format": int, "clusters": Mapping}
    if not (isinstance(document, Mapping) and all(isinstance(document.get(key), kinds[key]) for key in kinds)):
        raise InputError(f"is not a saved plan; {NEW_PLAN}.")
    if document.get("format") != FORMAT:
        raise InputError(f"has format {document.get('format')}, not {FORMAT}; upgrade the collection, or {NEW_PLAN}.")
    plans = [plan for plan in document["clusters"].values() if plan]
    if any(isinstance(plan, Mapping) and "verdict" in plan for plan in plans):
        raise InputError(f"is a report, not a saved plan; {NEW_PLAN}.")
    return plans
