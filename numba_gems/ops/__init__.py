"""A folder for each family of operations: its spec, planners, kernels and NumPy path."""
