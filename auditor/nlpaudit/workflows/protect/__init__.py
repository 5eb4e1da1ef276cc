"""From a model to a defended workspace, and a measurement of what its defences trace."""
