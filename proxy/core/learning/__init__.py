"""Learning a model's dialect from what its chat template renders. It renders nothing itself."""
