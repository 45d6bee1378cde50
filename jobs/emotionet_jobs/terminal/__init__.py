"""Prints rows, messages and progress."""
