"""The table of every option of every module. Its rows are in `option_rows/`; after a change there, run `make generate`.

The argument specs (specs.py), a pool's options (settings.py) and the variables (variables.py) are built from the table.
The generator writes the modules' documentation, the roles' argument specs and the table in docs/fleet-file.md.
"""

from .option_rows import general, health, of_modules, operands, operator, rollouts, taints

TABLE = (
    *general.GROUPS,
    *taints.GROUPS,
    *rollouts.GROUPS,
    *health.GROUPS,
    *operands.GROUPS,
    *operator.GROUPS,
    *of_modules.GROUPS,
)
