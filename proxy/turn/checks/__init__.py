"""Checking values against schemas, in worker processes where that could take long."""
