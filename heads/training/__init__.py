"""Training a head, on cached features or together with the encoder."""
