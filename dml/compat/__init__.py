"""Run scripts that were written for the authors' code, YingZhangDUT/Deep-Mutual-Learning."""
