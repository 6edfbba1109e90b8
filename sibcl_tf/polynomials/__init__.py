"""Multivariate Newton interpolation on unisolvent nodes (Hecht et al., arXiv:2010.10824)."""

from sibcl_tf.polynomials.grid import Grid
from sibcl_tf.polynomials.newton import Interpolant, fit, interpolate

__all__ = ["Grid", "Interpolant", "fit", "interpolate"]
