"""Stored results as pages for people."""
