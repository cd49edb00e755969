"""One module for each group of routes. `web/app.py` gives them their paths."""
