"""A peer as a Keras model: building, saving, loading and using it."""
