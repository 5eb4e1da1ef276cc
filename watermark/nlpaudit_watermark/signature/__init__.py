"""This package puts the semantic signature on answers, and tests a suspect for it.

The signature moves each answer a little, in a way that depends smoothly on the query's meaning and
on the key. A frozen encoder with a linear head cannot memorise marks, but it does learn that.

- `features` turns a query's meaning into numbers, without the key.
- `directions` draws the key's weights for those features. Their product is the query's signal.
- `signer` holds what signing needs. `moving` moves scores by the signal within the owner's
  `limits`, on one of the `scales`. `geometry` does the same for embeddings.
- `spec` holds the probes that are sent to a suspect, and `reading` tests its replies.

docs/methods.md has the method.
"""
