"""What an evaluation finds, and how far it can be trusted."""
