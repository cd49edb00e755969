"""Calls that no known marker announces. Only their own syntax, a declared name and its parameters show them."""
