"""Grids of runs, and the papers' tables."""
