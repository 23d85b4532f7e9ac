"""What people see of a run: MLflow, the progress display and the results."""
