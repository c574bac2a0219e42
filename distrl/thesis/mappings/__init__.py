"""Other ways to turn a source's samples into a target's."""
