"""A small simulated dataset with known faults, and the main job run on it."""

from recoup.workflows.demo.run import Demo, run_demo

__all__ = ["Demo", "run_demo"]
