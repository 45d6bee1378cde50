"""Near-duplicates: hashes propose pairs, and the pixels decide."""
