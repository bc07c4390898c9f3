"""The one description of a feature, from which extraction, stores, caches and heads all work."""
