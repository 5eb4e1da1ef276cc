"""`audit protect` sets the defences up, and tries them against simulated thieves.

`run` is that command. `defences` prepares and installs, `thefts` chooses whom to play, `customers`
measures the cost, and `verdict` puts the result in words. `audit drill` is in `drill/`.

Both commands and the tour play a theft through `playing`, which puts the real guard of `guarded`
between a thief and the model. `playing_result` holds what that yields.
"""
