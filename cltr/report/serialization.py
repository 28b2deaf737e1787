"""Conversion of results to JSON values."""

import math
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any


def to_json_value(value: Any) -> Any:
    """Convert `value` to JSON's types, with null for a non-finite number.

    Named tuples and dataclasses become objects. A dataclass field that defaults to None is omitted while it is None.
    A field's metadata may set `key` (its JSON key), `inline` (merge its keys into the parent) or `exclude`.
    """
    if is_dataclass(value) and not isinstance(value, type):
        return dict(_iterate_json_items(value))
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def _iterate_json_items(instance: Any) -> Iterator[tuple[str, Any]]:
    for field in fields(instance):
        value = getattr(instance, field.name)
        if field.metadata.get("exclude") or (value is None and field.default is None):
            continue
        if field.metadata.get("inline"):
            yield from _iterate_json_items(value)
        else:
            yield field.metadata.get("key", field.name), to_json_value(value)
