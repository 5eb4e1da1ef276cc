"""This module keeps a database in PostgreSQL, which any number of replicas can share."""

import math
import re
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from nlpaudit.storage.database.base import Database, DatabaseError, Execute, Schema

NAMESPACE = "nlpaudit"
RETRY_SECONDS = 1.0
"""Calls fail at once for this long after a failed connection, so that they do not each wait."""
_COMMAND_PATIENCE_SECONDS = 30.0
"""This is `open_database`'s default.

Such a caller may be merging a large ledger, so is not cut off.
"""
_TYPES = {"INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "BLOB": "BYTEA", "WITHOUT ROWID": ""}
"""These are PostgreSQL's words for those in a schema that only SQLite reads as they are meant."""
SCRUB_SECONDS = 5.0
"""Scrubbing waits this long for older transactions, and for each table's lock, before it gives up.
"""
_PERSONAL_TABLES = f"""
    SELECT oid::regclass::text, pg_has_role(relowner, 'USAGE'), relowner::regrole::text
    FROM pg_class WHERE relnamespace = '{NAMESPACE}'::regnamespace AND relkind = 'r'
    AND relname IN ('records', 'calls', 'accounts', 'states')"""
"""This lists each table with customers' names or text, whether this role owns it, and its owner."""
_SAMPLED_COLUMNS = """
    SELECT quote_ident(attname), format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = %s::regclass AND atttypid IN ('text'::regtype, 'bytea'::regtype)
    AND attstattarget IS DISTINCT FROM 0"""
"""This lists a table's columns of text or bytes from which the query planner still takes samples.
"""
_HAS_SAMPLES = f"""
    SELECT 1 FROM pg_stats WHERE schemaname = '{NAMESPACE}' AND attname IN ('texts', 'name')"""
_OWNS_DATABASE = """
    SELECT pg_has_role(datdba, 'USAGE') FROM pg_database WHERE datname = current_database()"""
_OLDER_TRANSACTIONS = """
    SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND (
        age(backend_xid) >= age(%(xid)s::xid)
        OR datname = current_database() AND age(backend_xmin) >= age(%(xid)s::xid))"""
# A rewrite records the oldest transaction for which it had to keep deleted rows.
_KEPT_NOTHING = "SELECT age(relfrozenxid) < age(%s::xid) FROM pg_class WHERE oid = %s::regclass"


class PostgresDatabase(Database):
    """This database's tables are in the PostgreSQL schema `nlpaudit`.

    The table `formats` holds the version of each kind of database that is stored there.
    """

    _fix = (
        "Check the server and the URL. A password goes in PGPASSWORD or AUDIT_LEDGER, and "
        "`audit serve --ledger URL` makes the tables."
    )

    def __init__(self, url: str, schema: Schema, patience: float) -> None:
        super().__init__(schema, patience)
        try:
            parts = conninfo_to_dict(url)
        except psycopg.Error:
            # The library's message can quote the password.
            raise DatabaseError("that URL", "Write postgresql://USER@HOST:PORT/DATABASE.") from None
        self._url = url
        self._retry_at = 0.0
        self._last_failure = ""
        self._is_outdated = False
        host_and_port = ":".join(str(parts[key]) for key in ("host", "port") if parts.get(key))
        self.name = f"postgresql://{host_and_port}/{parts.get('dbname', '')}"

    def create(self) -> None:
        with self._connected(check_version=False) as connection:
            execute = connection.execute
            execute("BEGIN; SELECT pg_advisory_xact_lock(hashtext('nlpaudit set-up'))")
            if not execute(f"SELECT to_regnamespace('{NAMESPACE}')").fetchone()[0]:
                execute(f"CREATE SCHEMA {NAMESPACE}")
            execute(f"SET LOCAL search_path = {NAMESPACE}")
            if not execute("SELECT to_regclass('formats')").fetchone()[0]:
                execute("CREATE TABLE formats (name TEXT PRIMARY KEY, version INTEGER)")
            if self._version(connection) is None:
                for statement in self._schema.statements:
                    execute(self._in_dialect(statement))
                for table, is_owned, _owner in execute(_PERSONAL_TABLES).fetchall():
                    if is_owned and not execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone():
                        _stop_sampling(connection, table)
                row = self._schema.name, self._schema.version
                execute("INSERT INTO formats VALUES (%s, %s)", row)
            execute("COMMIT")
        self.close()

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[Execute]:
        with self._connected(self._opening_statements(write)) as connection:

            def execute(sql: str, values: Sequence[Any] = ()) -> Any:
                return connection.execute(sql.replace("?", "%s"), _with_bools_as_ints(values))

            if self._is_outdated:
                self._bring_up_to_date(connection, execute, write)
            yield execute
            connection.execute("COMMIT" if write else "ROLLBACK")

    def _opening_statements(self, write: bool) -> str:
        """Give the SQL that begins a transaction. A writer's also waits for its turn.

        Every setting is local to the transaction, so that a connection pooler may stand between.
        """
        wait_ms = math.ceil(1000 * self._patience)
        isolation = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
        opening = f"BEGIN ISOLATION LEVEL {isolation}; SET LOCAL search_path = {NAMESPACE};"
        opening += f"SET LOCAL lock_timeout = {wait_ms};"
        if write:
            # A replica that freezes must not keep the others from writing.
            opening += f"SET LOCAL idle_in_transaction_session_timeout = {2 * wait_ms};"
            # A commit must be durable, even on a server that is set up for speed.
            opening += (
                "SELECT set_config('synchronous_commit', 'on', true) "
                "WHERE current_setting('synchronous_commit') = 'off';"
            )
            opening += f"SELECT pg_advisory_xact_lock({self._schema.application_id})"
        return opening

    def _bring_up_to_date(self, connection: Any, execute: Execute, write: bool) -> None:
        """Upgrade the tables, unless another process has done so since this one connected.

        Writers already take turns. The lock on `formats` keeps one from dropping a table between a
        reader's look at the version and its look at that table.
        """
        if not write:
            # A read-only transaction cannot make temporary tables.
            connection.execute("SET TRANSACTION READ WRITE; LOCK formats IN ACCESS SHARE MODE")
        version = self._checked_version(connection)
        if version == self._schema.version:
            self._is_outdated = False
            return
        try:
            if write:
                connection.execute("LOCK formats IN ACCESS EXCLUSIVE MODE")
                row = (self._schema.version, self._schema.name)
                execute("UPDATE formats SET version = ? WHERE name = ?", row)
            self._upgrade(execute, version, write)
        except psycopg.errors.InsufficientPrivilege as error:
            problem = f"the {self._schema.name} {self.name}, which this role may not upgrade"
            raise DatabaseError(
                f"{problem}: {self._describe(error)}",
                "Run `audit serve --ledger URL` once, as the role that owns the tables.",
            ) from None

    def _in_dialect(self, statement: str) -> str:
        return re.sub("|".join(_TYPES), lambda word: _TYPES[word[0]], statement)

    def scrub(self) -> None:
        """Rewrite the tables and the planner's statistics, so that they hold no deleted row.

        VACUUM reports success even when it skips a table that this role does not own, or keeps rows
        for an older snapshot. So both are checked here.
        """
        with self._connected() as connection:
            execute = connection.execute
            tables = []
            for table, is_owned, owner in execute(_PERSONAL_TABLES).fetchall():
                if not is_owned:
                    reason = f"only the owner of {table} may rewrite it"
                    raise self._not_scrubbed(reason, f"Give --ledger the role {owner}")
                tables.append(table)
            has_samples = execute(_HAS_SAMPLES).fetchone()
            (owns_database,) = execute(_OWNS_DATABASE).fetchone()
            # Any error closes the connection, which resets this setting too.
            execute(f"SET lock_timeout = {math.ceil(1000 * SCRUB_SECONDS)}")
            try:
                self._await_older_transactions(connection)
                for table in tables:
                    _stop_sampling(connection, table)
                if owns_database:
                    tables.append("pg_catalog.pg_statistic")
                self._rewrite(connection, tables)
            except psycopg.errors.LockNotAvailable:
                raise self._not_scrubbed("another session locks a table", "End it") from None
            execute("RESET lock_timeout")
        if has_samples and not owns_database:
            raise self._not_scrubbed(
                "the planner's old samples are in a file that this role may not rewrite",
                "Have the database's owner run `VACUUM FULL pg_statistic`",
            )

    def _rewrite(self, connection: Any, tables: Sequence[str]) -> None:
        """Rewrite each table's file, and check that no deleted row was carried over."""
        xid = self._await_older_transactions(connection)
        for table in tables:
            connection.execute(f"VACUUM FULL {table}")
            if not connection.execute(_KEPT_NOTHING, [xid, table]).fetchone()[0]:
                raise self._not_scrubbed(
                    "it keeps them for a standby, a replication slot or a prepared transaction",
                    "Let that catch up or end",
                )

    def _await_older_transactions(self, connection: Any) -> str:
        """Wait until no transaction can see the rows deleted so far.

        Give a current transaction id.
        """
        # The high bits count wraparounds, and the type `xid` has only the low 32.
        xid = str(connection.execute("SELECT txid_current()").fetchone()[0] % 2**32)
        deadline = time.monotonic() + SCRUB_SECONDS
        while older := connection.execute(_OLDER_TRANSACTIONS, {"xid": xid}).fetchall():
            if time.monotonic() > deadline:
                pids = ", ".join(str(pid) for (pid,) in older)
                reason = f"an older transaction or snapshot is open (process {pids})"
                raise self._not_scrubbed(reason, "Let it end")
            time.sleep(0.05)
        return xid

    @contextmanager
    def _connected(self, opening: str = "SELECT 1", check_version: bool = True) -> Iterator[Any]:
        """Yield the connection after running `opening` on it, and reconnect first if need be."""
        with self._exclusive(), self._deadline():
            try:
                if not self._still_answers(opening):
                    self._connect(check_version)
                    self._connection.execute(opening)
                yield self._connection
            except BaseException as error:
                # Closing rolls back whatever was begun.
                self._disconnect()
                if isinstance(error, psycopg.Error):
                    raise self._failure(self._describe(error)) from None
                raise

    @contextmanager
    def _deadline(self) -> Iterator[None]:
        """Shut the socket down if the block takes more than twice the patience.

        Nothing else would end the wait for a frozen server. It trips none of its own timeouts, and
        its kernel still answers TCP's keep-alive probes.
        """
        done = threading.Event()

        def cut_off() -> None:
            while not done.wait(2 * self._patience):
                with (
                    suppress(AttributeError, OSError, psycopg.Error),
                    socket.socket(fileno=socket.dup(self._connection.fileno())) as duplicate,
                ):
                    duplicate.shutdown(socket.SHUT_RDWR)

        if self._patience < _COMMAND_PATIENCE_SECONDS:
            threading.Thread(target=cut_off, name="nlpaudit-deadline", daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _still_answers(self, opening: str) -> bool:
        """Run `opening` on the existing connection, and say whether there was a live one.

        A connection from before the server restarted fails on first use, where a new one works.
        """
        if self._connection is None:
            return False
        try:
            self._connection.execute(opening)
        except psycopg.OperationalError:
            if not self._connection.closed:
                raise
            self._disconnect()
        return self._connection is not None

    def _connect(self, check_version: bool) -> None:
        if time.monotonic() < self._retry_at:
            raise self._failure(self._last_failure)
        try:
            self._connection = psycopg.connect(
                self._url,
                autocommit=True,
                prepare_threshold=None,
                # libpq takes whole seconds, and treats fewer than 2 as 2.
                connect_timeout=max(2, min(10, math.ceil(self._patience))),
                tcp_user_timeout=math.ceil(2000 * self._patience),
                keepalives_idle=max(1, math.ceil(self._patience)),
                keepalives_interval=1,
                client_encoding="utf8",
                fallback_application_name=NAMESPACE,
            )
        except psycopg.Error as error:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            self._last_failure = self._describe(error)
            raise
        if check_version:
            self._is_outdated = self._checked_version(self._connection) < self._schema.version

    def _checked_version(self, connection: Any) -> int:
        """Read the stored version, and refuse a database that has none or a later one."""
        (formats,) = connection.execute(f"SELECT to_regclass('{NAMESPACE}.formats')").fetchone()
        version = None
        if formats:
            version = self._version(connection)
        if version is None:
            raise self._failure(f"it has no {self._schema.name} yet")
        self._check_version(version)
        return version

    def _version(self, connection: Any) -> int | None:
        query = f"SELECT version FROM {NAMESPACE}.formats WHERE name = %s"
        row = connection.execute(query, [self._schema.name]).fetchone()
        return int(row[0]) if row else None

    def _describe(self, error: psycopg.Error) -> str:
        """Describe an error in one line. One about data may quote it, so only its type is given."""
        if isinstance(error, psycopg.DataError | psycopg.IntegrityError):
            return type(error).__name__
        lines = str(error).splitlines()
        return lines[0] if lines else "lost"


def _with_bools_as_ints(values: Sequence[Any]) -> list[Any]:
    """Turn each boolean into a number, as SQLite does. The schemas have no boolean column."""
    converted = []
    for value in values:
        if isinstance(value, bool):
            converted.append(int(value))
        else:
            converted.append(value)
    return converted


def _stop_sampling(connection: Any, table: str) -> None:
    """Delete the query planner's samples of a table's text, and have it take no more.

    The samples hold whole values, and ANALYZE leaves those of an emptied table in place. Restating
    a column's type is what drops them.
    """
    changes = [
        f"ALTER {column} TYPE {column_type}, ALTER {column} SET STATISTICS 0"
        for column, column_type in connection.execute(_SAMPLED_COLUMNS, [table]).fetchall()
    ]
    if changes:
        connection.execute(f"ALTER TABLE {table} {', '.join(changes)}")
