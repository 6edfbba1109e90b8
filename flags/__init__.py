"""Flagfiles: the presets, and the experiments of the thesis."""
