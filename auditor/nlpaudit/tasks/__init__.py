"""This package holds all that differs between tasks, with a folder for each kind of answer."""
