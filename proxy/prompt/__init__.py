"""What to send to an engine, as pure functions of the request and of what is known of the model."""
