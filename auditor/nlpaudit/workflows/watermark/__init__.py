"""Running a watermark, and testing a suspect against it."""
