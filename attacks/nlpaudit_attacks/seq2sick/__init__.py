"""Seq2Sick (Cheng et al., 2020): small changes to an input that steer a generated text."""
