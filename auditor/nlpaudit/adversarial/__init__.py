"""Adversarial examples against a classifier or a span model, for `robustness` and the scan."""
