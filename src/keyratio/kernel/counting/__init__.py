"""From hashed tokens to sorted rows of counts."""
