"""Reads labels, and trains and evaluates models."""
