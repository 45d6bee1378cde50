"""Erases what is to be forgotten, and verifies the rest."""
