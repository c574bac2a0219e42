"""The machine: its layers, training, inference, calibration and rollouts."""
