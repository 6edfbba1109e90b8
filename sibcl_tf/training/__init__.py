"""Training phases as Keras models, the recipes that select them, and the epoch loop."""
