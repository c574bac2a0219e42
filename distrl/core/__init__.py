"""The vocabulary that every other package shares. NumPy and dataclasses only."""
