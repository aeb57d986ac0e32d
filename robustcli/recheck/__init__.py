"""Hold a stored result against another one, or against the model and data that it names."""
