"""What the operating system provides: platform calls, and room on disk for what would not fit in the heap."""
