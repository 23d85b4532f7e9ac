"""Everything that is decided before TensorFlow loads: from a `Config` to a `Plan`."""
