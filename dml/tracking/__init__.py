"""Recording runs in MLflow. No other package imports it."""
