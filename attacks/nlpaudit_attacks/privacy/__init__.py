"""These attacks learn about private text: which rows trained a model, and what a vector holds."""
