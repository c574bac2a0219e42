"""A simulator of the target, learned from its steps."""
