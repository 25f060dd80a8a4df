"""From records to a commit, within the memory budget."""
