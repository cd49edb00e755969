"""What may go out to the client, and when."""
