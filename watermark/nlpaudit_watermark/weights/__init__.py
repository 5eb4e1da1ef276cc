"""Recognises a model's own weights in a suspect's."""
