"""The detector flags queries that are unlike the owner's traffic, and watches accounts."""
