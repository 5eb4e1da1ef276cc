"""All that differs between the four tasks."""
