"""This module has the ledger's tables, in SQL that SQLite and PostgreSQL both accept.

A row of `records` is a `Record`. `ledger` has the classes for the rows of `calls`, `accounts`,
`losses` and `erasures`, which say what their columns mean.
"""

SCHEMA_VERSION = 2
TABLES = (
    # `texts`, `truth` and `wrong` hold JSON, as they may have characters that SQL's text cannot.
    """CREATE TABLE records (
        tag TEXT PRIMARY KEY, digest TEXT, key_id TEXT, model TEXT, account TEXT,
        time_ns INTEGER, texts TEXT, span INTEGER, truth TEXT, wrong TEXT, margin REAL,
        marked INTEGER, salt TEXT, shared INTEGER, text_id TEXT
    )""",
    "CREATE INDEX records_by_text ON records (text_id)",
    "CREATE INDEX records_by_time ON records (time_ns)",
    # These selected queries stay unmarked for good. Only their keyed tag is kept.
    "CREATE TABLE closed (tag TEXT PRIMARY KEY, forgotten INTEGER, marked INTEGER)",
    # Two replicas made each of these records at about the same time.
    "CREATE TABLE contested (tag TEXT PRIMARY KEY)",
    """CREATE TABLE calls (
        tag TEXT, time_ns INTEGER, account TEXT, request TEXT, altered INTEGER, text_id TEXT,
        PRIMARY KEY (tag, time_ns, account)
    ) WITHOUT ROWID""",
    """CREATE TABLE accounts (
        name TEXT PRIMARY KEY, seen BLOB, selected INTEGER, first_ns INTEGER, erased INTEGER
    )""",
    "CREATE TABLE commitments (digest TEXT PRIMARY KEY, time_ns INTEGER, content TEXT)",
    # Each process that serves has an `origin` of its own, and running totals under it.
    """CREATE TABLE event_counts (
        origin TEXT, event TEXT, total INTEGER, PRIMARY KEY (origin, event)
    )""",
    """CREATE TABLE losses (
        key_id TEXT, start_ns INTEGER, end_ns INTEGER, PRIMARY KEY (key_id, start_ns, end_ns)
    )""",
    """CREATE TABLE erasures (
        name_digest TEXT, alias TEXT, time_ns INTEGER, PRIMARY KEY (name_digest, alias, time_ns)
    )""",
    # An account's total starts anew each time that it is erased.
    """CREATE TABLE wrong_answers (
        name_digest TEXT, times_erased INTEGER, total INTEGER,
        PRIMARY KEY (name_digest, times_erased)
    )""",
)
