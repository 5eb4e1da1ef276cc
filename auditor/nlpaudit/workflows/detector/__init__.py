"""Training the detector, replaying a log through it, and running it day to day."""
