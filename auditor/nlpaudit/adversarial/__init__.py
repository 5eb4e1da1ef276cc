"""`audit robustness` measures how easily a model can be fooled.

The victim is the model under test. The surrogate is the model on which the attacker crafts its
examples: the victim itself, or the copy that `--via` names. Every example is scored on the victim.
"""
