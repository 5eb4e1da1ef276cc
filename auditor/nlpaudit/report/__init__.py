"""Results as data, the blocks that their views are made of, and the formats that show them."""
