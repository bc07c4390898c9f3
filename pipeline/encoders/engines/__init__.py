"""The common image models, rebuilt from their weights for inference alone."""
