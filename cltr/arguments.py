"""What a configurable class needs to declare and check its own arguments."""

import difflib
import math
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, fields
from typing import Any

from cltr.errors import InputError

DEFAULT_OPTION = "default_option"
# Field metadata for an argument that only code passes, and that no config stores.
NOT_A_KEY = {"is_key": False}


@dataclass(frozen=True)
class Range:
    description: str
    contains: Callable[[Any], bool]


UNIT_INTERVAL = Range("between 0 and 1", lambda value: 0 <= value <= 1)
BELOW_ONE = Range("at least 0 and below 1", lambda value: 0 <= value < 1)
NON_NEGATIVE = Range("at least 0", lambda value: 0 <= value < math.inf)
POSITIVE = Range("above 0", lambda value: 0 < value < math.inf)
AT_LEAST_TWO = Range("at least 2", lambda value: value >= 2)


def mark_component(default_option: str | None) -> dict[str, str | None]:
    """Return the metadata of a dataclass field that the configuration builds from a YAML file.

    Args:
        default_option: The file to use if the config names none. For the key `learner.weights`, "ips" stands for
            conf/learner/weights/ips.yaml.
    """
    return {DEFAULT_OPTION: default_option}


def list_arguments(cls: type) -> list[Field[Any]]:
    """Return the fields of the dataclass `cls` that are config keys."""
    return [each for each in fields(cls) if each.init and each.metadata != NOT_A_KEY]


def check_ranges(component: object, group: str, **ranges: Range) -> None:
    """Raise InputError for the first attribute of `component` that is neither None nor in its range.

    Args:
        component: The object whose attributes are checked.
        group: The config group that prefixes the key in the message, or "" at the top level.
        ranges: The range of each attribute.
    """
    for name, allowed in ranges.items():
        if (value := getattr(component, name)) is not None and not allowed.contains(value):
            key = f"{group}.{name}" if group else name
            raise InputError(f"{key}={value} is out of range: it must be {allowed.description}.")


def check_choice(key: str, value: str, choices: Iterable[str]) -> None:
    """Raise InputError, naming the nearest choice, unless `value` is among `choices`."""
    choices = list(choices)
    if value not in choices:
        raise InputError(
            f"{key} has no choice {value!r}. Did you mean {find_nearest(value, choices)}? "
            f"It takes {', '.join(choices)}."
        )


def find_nearest(name: str, names: Iterable[str]) -> str:
    """Return the most similar of `names`. A dotted key also matches by its last part, in case the group is wrong."""

    def compute_similarity(other: str) -> float:
        pairs = ((name, other), (name.rpartition(".")[2], other.rpartition(".")[2]))
        return sum(difflib.SequenceMatcher(None, first.lower(), second).ratio() for first, second in pairs)

    return max(names, key=compute_similarity)
