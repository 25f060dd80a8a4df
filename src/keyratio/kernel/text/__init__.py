"""From bytes to records, and from records to hashed tokens."""
