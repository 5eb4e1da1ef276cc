"""The workspace and every stored format, each with its version and its reader."""
