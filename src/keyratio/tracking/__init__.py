"""Which files a store has counted, and what has become of them since."""
