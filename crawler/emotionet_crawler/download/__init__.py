"""Fetches URLs politely and safely."""
