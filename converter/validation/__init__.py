"""Comparing runs: the check after a conversion, and `validate` for any file."""
