"""Other measures of the distance between two tasks."""
