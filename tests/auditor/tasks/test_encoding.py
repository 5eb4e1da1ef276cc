from hypothesis import given
from hypothesis import strategies as st

import tiny
from nlpaudit import Query
from nlpaudit.tasks.encoding import Tokenizer

texts = st.lists(st.sampled_from(tiny.WORDS), max_size=25).map(" ".join)


@given(
    texts,
    st.none() | texts,
    st.integers(8, 21),
    st.sampled_from(["wordpiece", "unigram"]),
    st.booleans(),
)
def test_truncation_is_the_librarys_longest_first(text, pair, limit, kind, keep_end):
    library = tiny.backend(kind)
    ours = Tokenizer(library.to_str(), limit, 0, keep_end).truncated(Query(text, pair))
    library.enable_truncation(limit, direction="left" if keep_end else "right")
    expected = library.encode(text, pair)
    assert (ours.ids, ours.type_ids) == (expected.ids, expected.type_ids)
