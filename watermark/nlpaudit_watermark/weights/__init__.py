"""These modules recognise the owner's weights in a suspect's.

`matching` lines the two models' neurons up. `lineage` then measures whether the suspect has the
owner's training in it, and `stamp` whether it came from a copy that was handed to someone.
"""
