"""A turn as it is stored: the format, a redacted copy, and its replay through today's code."""
