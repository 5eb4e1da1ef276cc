"""This package tells real traffic from a thief's. It works on arrays and texts, and loads no model.

- `words`, `lexicon` and `detector` score single queries.
- `splitting`, `linear`, `fitting`, `calibration` and `norms` train a detector.
- `sequential` is the one test of a stream of queries. `monitor` uses it to raise alerts, and
  `watching`, with `sketches`, uses it to put accounts on watch.
"""
