"""Calls that no known marker announces. They are found by a declared name together with its own parameters."""
