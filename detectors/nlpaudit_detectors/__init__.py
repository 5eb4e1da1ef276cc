"""Tells real traffic from a thief's, query by query and account by account. Works on arrays."""
