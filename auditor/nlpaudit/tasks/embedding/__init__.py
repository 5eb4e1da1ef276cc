"""An embedding model answers with a vector."""
