"""Reading a reply. Nothing here does I/O, knows HTTP, reads a clock or draws a random number."""
