"""Solving a task, and preparing it as a source."""
