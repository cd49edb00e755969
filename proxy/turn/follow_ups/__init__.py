"""What a choice can ask of the model. `turn/choice.py` has the order."""
