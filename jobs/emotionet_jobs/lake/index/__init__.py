"""Derived files under `_index/`, by which the work of a run does not grow with the lake."""
