"""This is `audit privacy`: what a model gives away of its training rows, or of an embedded text."""
