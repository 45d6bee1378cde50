"""The files that a user names, and what a study says of them."""
