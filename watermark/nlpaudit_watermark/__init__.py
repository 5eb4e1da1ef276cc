"""Keys, marks, the ledger and the tests of ownership. Works on bytes and records alone."""
