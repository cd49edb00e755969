"""From arguments as written to a tree, and from the tree to typed JSON."""
