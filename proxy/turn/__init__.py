"""One turn: ask, read, ask again and deliver. It does not know which engine or recording answers."""
