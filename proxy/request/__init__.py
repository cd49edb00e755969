"""The client's request, checked and in one inner form."""
