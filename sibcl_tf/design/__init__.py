"""Selects the inputs to simulate next, among candidates or by a gradient search."""
