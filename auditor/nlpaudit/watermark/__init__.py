"""This package keeps a workspace's watermark: it applies it, and tests suspects for it."""
