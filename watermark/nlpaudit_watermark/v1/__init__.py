"""This package reads and tests the evidence that release 0.1 left. It signs and marks nothing.

Owners have published commitments to that evidence, and copies still carry those signatures. So
what is hashed or computed here can never change.

- `word_votes` and `word_vote_reading` test for the first signature, in which words voted.
- `layer_scores` tests for the semantic signature that the release put on scores.
- `signer_settings` converts the settings of that signature to today's.
- `history` chooses which of the release's records may be tested.
"""
