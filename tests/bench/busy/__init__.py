"""A rollout on a fleet that is always full, in virtual time."""
