"""Learners of action values on fixed features."""
