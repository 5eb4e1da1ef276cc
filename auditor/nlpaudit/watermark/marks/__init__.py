"""Marks are wrong answers to a secret few queries, recorded in the ledger."""
