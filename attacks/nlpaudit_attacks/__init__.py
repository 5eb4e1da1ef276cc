"""Simulated attacks. They see text and a function to call, as a customer would."""
