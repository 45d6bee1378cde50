"""A crop to a vector."""
