"""Measurements of distrl against controls and peers. Not part of the package."""
