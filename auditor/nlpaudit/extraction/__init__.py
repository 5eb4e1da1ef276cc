"""Simulated thieves: their queries, the answers that they get, and the copies that they train."""
