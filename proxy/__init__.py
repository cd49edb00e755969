"""toolmend has no public Python API: docs/promises.md lists what is public."""
