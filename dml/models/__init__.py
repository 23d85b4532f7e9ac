"""A peer as a Keras model: how it is assembled, named, described and found on disk."""
