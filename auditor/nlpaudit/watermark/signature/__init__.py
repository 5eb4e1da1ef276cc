"""The signature is a small, secret change to the scores of every answer."""
