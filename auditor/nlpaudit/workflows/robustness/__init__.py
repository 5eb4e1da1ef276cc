"""Adversarial examples against a model that the user can load."""
