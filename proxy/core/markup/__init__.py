"""Where a call starts and ends. It finds candidates, and does not judge them."""
