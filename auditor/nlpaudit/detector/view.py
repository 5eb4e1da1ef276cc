"""Views of the detector's results."""

SCOPE_WORDS = {
    "query": "nonsense queries",
    "account": "every query of an account under alert",
    "both": "nonsense queries, and every query of an account under alert",
}
