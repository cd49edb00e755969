"""What is wrong with a reply, and how a later answer is put into it. It asks no model itself."""
