"""What the client declared: its tools and their schemas."""
