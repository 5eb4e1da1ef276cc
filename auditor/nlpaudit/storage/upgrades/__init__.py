"""These functions give what an earlier release stored the shape that this release stores.

There is a file for each subject, and a function for each format. Each takes and returns plain
values, and leaves a document of the newest version as it is. `storage.files.Format` calls it on
every read, so that other code sees one version. The file on disk is not rewritten.

The ledger is a database, so its upgrade is different: the first process that writes to it runs the
one in `ledger.py`.
"""
