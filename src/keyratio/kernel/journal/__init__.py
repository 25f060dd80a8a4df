"""Small commits: what they change, whether that can promote a key, and their rows until a flush."""
