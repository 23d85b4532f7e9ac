"""Deep mutual learning and distillation."""
