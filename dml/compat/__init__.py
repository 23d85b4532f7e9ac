"""Support for scripts written for YingZhangDUT/Deep-Mutual-Learning, the authors' code."""
