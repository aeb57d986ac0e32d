"""Prove that no example exists within a budget, by linear bounds on the model's own graph."""
