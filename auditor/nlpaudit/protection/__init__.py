"""`audit protect` sets the defences up, and tries them against simulated thieves."""
