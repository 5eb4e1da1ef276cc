"""Tests a suspect for the watermark: what to ask it, how to read its replies, and the verdict."""
