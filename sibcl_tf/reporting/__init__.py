"""Figures, TensorBoard logs and summaries."""
