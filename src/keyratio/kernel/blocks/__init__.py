"""Rows as they lie in the file."""
