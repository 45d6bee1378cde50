"""Runs the rest inside Spark tasks. All that imports pyspark is here."""
