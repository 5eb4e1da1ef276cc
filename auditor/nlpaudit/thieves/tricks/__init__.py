"""These are the tricks by which a thief tries to get past the defences. `tables` lists them."""
