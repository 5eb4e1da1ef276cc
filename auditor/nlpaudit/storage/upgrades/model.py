"""This function upgrades the description of an exported model."""

from nlpaudit.storage.files import Document


def upgrade_export(stored: Document) -> Document:
    """Upgrade `nlpaudit-model.json`.

    Every model of version 1 takes token types and whole batches. Version 2 added the fields that
    say otherwise. Version 3 added kinds of head, which changes no earlier export. Version 4 added
    the template and the longest row, which no earlier export has.
    """
    manifest = {"token_types": True, "one_row": False, "template": None, "longest_row": None}
    manifest |= stored["manifest"]
    return stored | {"manifest": manifest}
