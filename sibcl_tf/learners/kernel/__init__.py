"""Gaussian processes on generic features, with shared hyperparameters and built-in symmetry."""
