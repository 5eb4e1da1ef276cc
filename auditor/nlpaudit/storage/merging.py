"""Merges two versions of a file of settings, so that nothing in either goes backwards.

Each setting belongs to the change that set it last. Its file says when that was, under `changed`.
A revocation and a watermark key have no such time, as nothing ever undoes them.
"""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nlpaudit.storage.files import write_urgent_json

POLICY, API_KEYS = "watermark.json", "api-keys.json"
RESTRICTIONS, PARTS = "restrictions.json", "parts.json"
MERGED = (API_KEYS, RESTRICTIONS, POLICY, PARTS)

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
    return parsed(path.read_bytes()) if path.exists() else None


def write_settings(path: Path, document: Document) -> None:
    """Write the policy or the restrictions, and note the time of each setting that changes."""
    before = parsed_file(path) or {}
    times = dict(before.get(_CHANGED, {}))
    # A change always counts as later than those that it has seen, whatever the clocks say.
    now = max([time.time_ns() // 1000, *(known + 1 for known in times.values())])
    old, new = _settings(before), _settings(json.loads(json.dumps(document)))
    times |= {name: now for name in {**old, **new} if old.get(name) != new.get(name)}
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
        places = [own["semantic_from"] for own in (first, second) if own.get("semantic_from")]
        document["semantic_from"] = min(places, default=0)
    return document


def _all_keys(keys: list[Document]) -> list[Document]:
    found: dict[str, Document] = {}
    for key in keys:
        known = found.setdefault(key["sha256"], dict(key))
        known["revoked"] = known.get("revoked") or key.get("revoked")
    return list(found.values())


def _latest_settings(first: Document, second: Document) -> Document:
    first_times, second_times = first.get(_CHANGED, {}), second.get(_CHANGED, {})
    first_settings, second_settings = _settings(first), _settings(second)
    settings = {}
    for name in {**first_settings, **second_settings}:
        is_second_later = second_times.get(name, 0) > first_times.get(name, 0)
        later = second_settings if is_second_later else first_settings
        if name in later:
            settings[name] = later[name]
        elif not name.startswith(("accounts/", "vetted/")):
            # Only an account can be taken off a list. Anything else is new to that version.
            settings[name] = {**first_settings, **second_settings}[name]
    names = {**first_times, **second_times}
    times = {name: max(first_times.get(name, 0), second_times.get(name, 0)) for name in names}
    return _document(settings, {**first, **second}) | {_CHANGED: times}


def _settings(document: Mapping[str, Any]) -> Document:
    settings = {k: v for k, v in document.items() if k not in (*_BOOKKEEPING, *_LISTS)}
    settings |= {f"accounts/{name}": own for name, own in document.get("accounts", {}).items()}
    settings |= {f"vetted/{name}": True for name in document.get("vetted", ())}
    settings |= {f"keys/{key['id']}": key for key in document.get("keys", ())}
    return settings


def _document(settings: Mapping[str, Any], like: Mapping[str, Any]) -> Document:
    def items(prefix: str) -> Document:
        return {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}

    lists = {
        "accounts": items("accounts/"),
        "vetted": sorted(items("vetted/")),
        "keys": list(items("keys/").values()),
    }
    plain = {name: value for name, value in settings.items() if "/" not in name}
    return plain | {name: own for name, own in lists.items() if name in like}
