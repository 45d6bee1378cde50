"""Sums over the whole lake that runs keep under `_index/`, so that readers need not join every table."""
