"""These modules make the queries that a thief sends."""
