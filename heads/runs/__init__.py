"""A run: its settings, and its folder on disk."""
