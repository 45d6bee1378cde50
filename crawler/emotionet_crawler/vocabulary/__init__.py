"""WordNet's concepts, and the words that stand for them."""
