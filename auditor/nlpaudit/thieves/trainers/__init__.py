"""A trainer turns a victim's answers into a copy."""
