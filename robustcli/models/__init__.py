"""A model spec becomes a `Classifier`: loading, preflight and the tuned path."""
