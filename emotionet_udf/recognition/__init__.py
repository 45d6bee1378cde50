"""A vector to labels. Applying a model needs no scikit-learn."""
