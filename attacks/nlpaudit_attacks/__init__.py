"""This package simulates attacks. They see only text and a function to call, as a customer does."""
