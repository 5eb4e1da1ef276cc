"""Setting a watermark up for a model: its key, its signature, and what that costs."""
