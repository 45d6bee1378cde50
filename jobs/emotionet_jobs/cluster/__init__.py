"""Starts Spark, and runs batches of rows on it."""
