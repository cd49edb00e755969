"""HTTP to the engine, and its event streams as deltas. It knows no engine's recipe."""
