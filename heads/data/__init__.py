"""From a store to episodes."""
