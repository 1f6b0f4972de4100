"""Showing a model, and what was done to it."""
