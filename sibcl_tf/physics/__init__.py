"""Input generators and solvers of the built-in tasks, in NumPy and SciPy."""
