"""Checks of promises 4 to 8 of docs/promises.md, one file for each. They judge by the world, not by the engine."""
