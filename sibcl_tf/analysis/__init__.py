"""Sensitivity, probability and inference for any `ParametricModel`, in NumPy and SciPy."""
