"""Labelling a user's own clips."""
