"""Checks of promises 4 to 8 of docs/promises.md. They judge by the simulated world, not by what the engine sees."""
