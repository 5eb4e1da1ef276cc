"""Simulated thieves against the real guard, on a scratch key and ledger."""
