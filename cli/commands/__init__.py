"""One module for each installed command."""
