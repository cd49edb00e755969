"""What models write, as data."""
