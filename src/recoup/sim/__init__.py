"""Simulated tasks, scripted operators, injected faults and batched rollouts."""
