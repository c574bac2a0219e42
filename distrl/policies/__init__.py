"""Policies as data, and the ways to explore around them."""
