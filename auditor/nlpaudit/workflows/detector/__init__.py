"""Training the detector on a log, and replaying a log through it."""
