"""Writes chosen faces as a data set, with a datasheet."""
