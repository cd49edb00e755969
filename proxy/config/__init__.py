"""Flags, variables and the files that users write, checked and turned into the objects that run."""
