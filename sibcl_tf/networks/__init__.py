"""Encoders, heads and their layers, in `keras.ops`."""
