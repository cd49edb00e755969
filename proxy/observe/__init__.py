"""Seeing it run. Everything here is handed finished traces, and has no part in a turn."""
