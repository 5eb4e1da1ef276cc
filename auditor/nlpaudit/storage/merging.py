"""This module merges two versions of a file of settings, so that no change in either is undone.

A file records under `changed` when each of its settings was last set, and the later value wins. A
revocation and a watermark key need no such time, as nothing ever undoes them.
"""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nlpaudit.storage.files import write_urgent_json

POLICY = "watermark.json"
API_KEYS = "api-keys.json"
RESTRICTIONS = "restrictions.json"
PARTS = "parts.json"
FLEET = "fleet.json"
MERGED = (API_KEYS, RESTRICTIONS, POLICY, PARTS)
"""These files are merged. Any other shared file is replaced whole by its later version."""

Document = dict[str, Any]
_CHANGED = "changed"
_BOOKKEEPING = ("schema_version", _CHANGED)
_LISTS = ("accounts", "vetted", "keys")
"""Each item of these is a setting of its own, such as `accounts/acme`."""


def parsed(content: bytes) -> Document | None:
    """Give the document, or None if the file is cut or damaged."""
    with suppress(ValueError, RecursionError):
        document = json.loads(content)
        if isinstance(document, dict) and "schema_version" in document:
            return document
    return None


def parsed_file(path: Path) -> Document | None:
    """Give the file's document, or None if it is missing, cut or damaged."""
    if not path.exists():
        return None
    return parsed(path.read_bytes())


def write_settings(path: Path, document: Document, overriding: Document | None = None) -> None:
    """Write the policy or the restrictions, and note the time of each setting that changes.

    With `overriding`, which is another version of the file, every setting counts as changed now. So
    a merge with that version, or with an older one, undoes none of them.
    """
    before = parsed_file(path) or {}
    if overriding is not None:
        before = {_CHANGED: _latest_settings(before, overriding)[_CHANGED]}
    times = dict(before.get(_CHANGED, {}))
    # A change always counts as later than those that it has seen, whatever the clocks say.
    now_microseconds = time.time_ns() // 1000
    change_time = max([now_microseconds, *(earlier + 1 for earlier in times.values())])
    old_settings = _flattened(before)
    # A trip through JSON turns tuples into lists, so that equal values compare as equal.
    new_settings = _flattened(json.loads(json.dumps(document)))
    for name in old_settings | new_settings:
        if old_settings.get(name) != new_settings.get(name):
            times[name] = change_time
    write_urgent_json(path, {**document, _CHANGED: times})


def merged(name: str, first: Document, second: Document) -> Document:
    """Merge two versions of the file `name`. Where no time tells them apart, `first` wins."""
    version = max(first["schema_version"], second["schema_version"])
    if name == API_KEYS:
        return {"schema_version": version, "keys": _all_keys([*first["keys"], *second["keys"]])}
    if name == PARTS:
        return {"schema_version": version, "parts": sorted({*first["parts"], *second["parts"]})}
    document = {"schema_version": version, **_latest_settings(first, second)}
    if name == POLICY:
        # This is the number of the first key with the semantic signature, or 0 if none has it.
        starts = [policy.get("semantic_from") for policy in (first, second)]
        document["semantic_from"] = min((start for start in starts if start), default=0)
    return document


def _all_keys(keys: list[Document]) -> list[Document]:
    """List each API key once. A key is revoked if any of its entries says so."""
    keys_by_hash: dict[str, Document] = {}
    for key in keys:
        merged_key = keys_by_hash.setdefault(key["sha256"], dict(key))
        merged_key["revoked"] = merged_key.get("revoked") or key.get("revoked")
    return list(keys_by_hash.values())


def _latest_settings(first: Document, second: Document) -> Document:
    """Take each setting from the version that changed it last."""
    first_times = first.get(_CHANGED, {})
    second_times = second.get(_CHANGED, {})
    first_settings = _flattened(first)
    second_settings = _flattened(second)
    settings = {}
    for name, value in (first_settings | second_settings).items():
        is_second_later = second_times.get(name, 0) > first_times.get(name, 0)
        later_settings = second_settings if is_second_later else first_settings
        if name in later_settings:
            settings[name] = later_settings[name]
        elif not name.startswith(("accounts/", "vetted/")):
            # Only an account is ever removed. Any other setting that one version lacks is kept.
            settings[name] = value
    times = {
        name: max(first_times.get(name, 0), second_times.get(name, 0))
        for name in {**first_times, **second_times}
    }
    return _nested(settings, template=first | second) | {_CHANGED: times}


def _flattened(document: Mapping[str, Any]) -> Document:
    """Give a document's settings by name, with each item of a list as a setting of its own."""
    settings = {
        name: value for name, value in document.items() if name not in (*_BOOKKEEPING, *_LISTS)
    }
    for account, restriction in document.get("accounts", {}).items():
        settings[f"accounts/{account}"] = restriction
    for account in document.get("vetted", ()):
        settings[f"vetted/{account}"] = True
    for key in document.get("keys", ()):
        settings[f"keys/{key['id']}"] = key
    return settings


def _nested(settings: Mapping[str, Any], template: Mapping[str, Any]) -> Document:
    """Undo `_flattened`. The result has only those lists that `template` has."""

    def items_under(prefix: str) -> Document:
        return {
            name.removeprefix(prefix): value
            for name, value in settings.items()
            if name.startswith(prefix)
        }

    lists = {
        "accounts": items_under("accounts/"),
        "vetted": sorted(items_under("vetted/")),
        "keys": list(items_under("keys/").values()),
    }
    single_settings = {name: value for name, value in settings.items() if "/" not in name}
    return single_settings | {name: items for name, items in lists.items() if name in template}
