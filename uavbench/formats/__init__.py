"""File formats. Each answers one request: give me these samples."""
