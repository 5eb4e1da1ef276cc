"""This package holds what all results share, the blocks that show them, and their formats."""
