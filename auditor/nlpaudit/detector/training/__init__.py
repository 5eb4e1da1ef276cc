"""`audit train-detector` fits the detector to a log of real queries."""
