"""Puts a workspace's results together for people to read."""
