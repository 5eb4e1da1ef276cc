"""A tagger answers with a tag for each token."""
