"""Trains, stores and looks after the detector of a loaded model, for any workflow."""
