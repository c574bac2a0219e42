"""Tasks: their descriptions, their spaces, the shipped families, and how to sample them."""
