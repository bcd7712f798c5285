"""The findings whose `fix_values` are safe to apply without a person, as the option `fix` does."""

from __future__ import annotations

SAFE_TO_FIX = ("toleration-missing", "driver-memory-low", "probe-budget-short")  # each fix only allows more than before
APPLY_FIX = "Apply fix_values, or set gpu_fleet_fix: true."
