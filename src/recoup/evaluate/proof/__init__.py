"""Whether a data slice, a gate or a threshold improves a held-out result."""
