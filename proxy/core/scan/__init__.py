"""Chunks and markers: the only code that knows that text comes in pieces."""
