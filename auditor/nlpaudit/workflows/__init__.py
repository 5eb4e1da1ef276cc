"""Each job from end to end: settings in, a report out."""
