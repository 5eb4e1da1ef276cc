"""A classifier answers with a label and every label's score."""
