SSE2: bool
