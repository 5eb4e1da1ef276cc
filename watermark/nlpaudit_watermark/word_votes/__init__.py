"""The first score signature. Workspaces that have one keep it, and copies of them carry it."""
