"""These modules choose marks and controls, and keep their ledger."""
