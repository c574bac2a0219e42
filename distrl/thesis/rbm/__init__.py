"""Boltzmann machines. Needs torch and NumPy alone."""
