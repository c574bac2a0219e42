"""Prepare, select, map and race: the steps of the product, as plain Python."""
