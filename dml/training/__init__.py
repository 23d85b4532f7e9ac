"""The cohort, its one training step, its one loop and its checkpoints."""
