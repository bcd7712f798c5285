"""A seeded simulation of order and timing, under the real rollout engine. `simulation.py` is the place to start."""
