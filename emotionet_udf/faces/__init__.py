"""Pixels to upright crops with landmarks."""
