"""How a reply falls short, and whether a later call says the same as a faulty one. It asks no model itself."""
