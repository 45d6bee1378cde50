"""Fits and scores models. All that imports scikit-learn is here."""
