"""This package runs the audits for `audit check`, and rates their results for `audit report`."""
