"""Families of tasks: a machine that knows their members, and placing a target among them."""
