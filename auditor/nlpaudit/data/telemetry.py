"""This module unpacks OTLP, the JSON in which OpenTelemetry exports spans and log records."""

from collections.abc import Iterator
from typing import Any

_GROUP_KEYS = (
    *("resourceSpans", "scopeSpans", "resourceLogs", "scopeLogs"),
    *("resource_spans", "scope_spans", "resource_logs", "scope_logs"),
)
_TEMPO_GROUP_KEY = "batches"
_RECORD_KEYS = ("spans", "logRecords", "log_records")


def is_export(value: Any) -> bool:
    """Say whether a JSON value is a batch of spans or log records."""
    if not isinstance(value, dict):
        return False
    if _TEMPO_GROUP_KEY in value:
        return any(records_in(value))
    is_jaeger_trace = "traceID" in value and "spans" in value
    return is_jaeger_trace or any(key in value for key in _GROUP_KEYS)


def records_in(group: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield every span or log record of an export, whatever its resource and its scope."""
    for key in (*_GROUP_KEYS, _TEMPO_GROUP_KEY, *_RECORD_KEYS):
        items = group.get(key)
        if not isinstance(items, list):
            continue
        for item in items:
            if not isinstance(item, dict):
                continue
            if key in _RECORD_KEYS:
                yield item
            else:
                yield from records_in(item)


def attributes_as_object(value: Any) -> Any:
    """Turn a list of OTLP attributes into an object. Any other value comes back as it is."""
    if isinstance(value, list) and value and all(_is_attribute(item) for item in value):
        return {item["key"]: _plain_value(item["value"]) for item in value}
    return value


def _is_attribute(item: Any) -> bool:
    """Say whether an item is like {"key": "a", "value": {"stringValue": "b"}}."""
    if not isinstance(item, dict) or not isinstance(item.get("key"), str):
        return False
    value = item.get("value")
    if item.keys() == {"key", "type", "value"}:
        # Jaeger names the type beside the value.
        return True
    return isinstance(value, dict) and all(key.endswith(("Value", "_value")) for key in value)


def _plain_value(wrapped: Any) -> Any:
    """Take a value out of the object that names its type."""
    if not isinstance(wrapped, dict):
        return wrapped
    value = next(iter(wrapped.values()), None)
    if not isinstance(value, dict):
        return value
    items = value.get("values")
    if wrapped.keys() & {"arrayValue", "array_value"} and isinstance(items, list):
        return [_plain_value(item) for item in items]
    return attributes_as_object(items)
