"""Group actions on a batch, with one element per sample, in `keras.ops`."""
