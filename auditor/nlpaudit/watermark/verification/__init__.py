"""`audit watermark verify` tests a suspect for the watermark."""
