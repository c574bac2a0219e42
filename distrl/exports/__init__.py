"""A policy's program as a file that runs without distrl."""
