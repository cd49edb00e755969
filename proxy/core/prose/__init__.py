"""The text around calls: content, reasoning, frames, and whether a marker is meant or only quoted."""
