"""From files to the pixels and samples that encoders take."""
