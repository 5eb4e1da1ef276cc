"""Seq2Sick (Cheng et al., 2020) steers a generated text by small changes to its input."""
