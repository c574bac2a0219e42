"""Tabular tasks: exact values, bisimulation, and transfer with a bound on the loss."""
