"""The on-disk formats of libraries and runs."""
