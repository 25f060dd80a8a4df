"""From keys and documents to their counts, scores and output."""
