"""How a reply falls short, and whether a later answer may take the place of a faulty call. It asks no model itself."""
