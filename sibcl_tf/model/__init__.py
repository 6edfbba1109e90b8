"""The layers of a saved model, written in `keras.ops`."""
