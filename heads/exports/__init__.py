"""Writing labels and events for people and for other tools."""
