"""The map φ under which a target moves like a source."""
