"""Fits and scores models. Only training imports it, and with it scikit-learn."""
