"""`audit drill` compares settings of the defences against clever thieves."""
