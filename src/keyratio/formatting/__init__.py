"""Writing rows out, so that users' text stays text."""
