"""Gaussian processes for a table of parameters, with hyperparameters for each output."""
