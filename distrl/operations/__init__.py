"""What each command does: the loop, the workers and the store, joined."""
