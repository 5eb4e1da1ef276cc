"""This package watermarks a model's answers, and tests whether a suspect model was copied from it.

It works on bytes, arrays and records alone, and never runs a model. There are three methods:

- `signature` moves every answer's scores a little, in a secret pattern that a copy learns.
- `marks` gives a few secretly chosen queries a wrong answer, which a copy memorises.
- `weights` recognises the owner's weights in a suspect's, and stamps weights that are handed out.

`keys` holds the secret behind all three. `evidence` has the test for marks, and the bookkeeping
that keeps a verdict valid. `v1` reads the evidence that release 0.1 left.

Every p-value rests on one idea. The key makes some random choices, and an innocent model knows
nothing of them. So we can work out how rarely it would agree with them by luck, whatever else it
has in common with the owner's model. Alpha is the chance of a false accusation that the owner
accepts, and a suspect is accused only if its p-value is no higher. docs/methods.md says more.
"""
