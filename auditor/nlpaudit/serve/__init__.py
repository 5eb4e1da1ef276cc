"""This package is `audit serve`, the guarded server. Nothing here loads torch.

A request comes in through `app`, which asks `access` who is calling. `service` holds it to the
limits, gets the true answers from a `backend`, and passes them through the guard. `assembly` builds
these parts, and `server` runs them.
"""
