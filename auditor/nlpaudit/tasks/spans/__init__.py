"""A question-answering model answers with a span of the passage."""
