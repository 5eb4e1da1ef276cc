"""These modules choose marks and controls, and keep their ledger.

The method follows DAWN (Szyller et al., 2019). The key selects a few of all queries. A random draw
then makes each a mark, which gets a wrong answer, or a control, which gets the true one. A model
that is trained on the answers gives the wrong answer more often on marks than on controls. An
innocent model cannot tell them apart, as they differ only in the draw. `evidence.betting` tests it.
"""
