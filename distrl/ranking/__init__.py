"""Scoring a library's sources for a target."""
