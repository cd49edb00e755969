"""What is asked of the model when a reply falls short. Each module lists its steps, and the ladder makes them."""
