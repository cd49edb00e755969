"""Connections and bodies. Nothing here knows a route or a model."""
