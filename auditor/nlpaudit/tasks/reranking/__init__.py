"""A reranker answers with a score for each document of a query."""
