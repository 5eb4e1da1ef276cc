"""Simulated thieves send queries to a model, and train copies on its answers."""
