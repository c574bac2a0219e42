"""Learners that improve a policy on the machine's rollouts."""
