"""Records runs in MLflow. No other package imports MLflow itself."""
