"""The YAML files of the config groups, and composing them without Hydra's global state."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from functools import reduce
from pathlib import Path
from types import FunctionType
from typing import Any

import yaml

from cltr.arguments import check_choice, list_arguments

# The wheel holds conf/ inside the package, and a checkout holds it beside the package.
_PACKAGE = Path(__file__).parent.parent
CONF_DIRECTORY = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

type Node = dict[str, Any]


@dataclass(frozen=True)
class SearchPath:
    """Directories of config groups. The first that holds an option provides it."""

    directories: Sequence[Path] = (CONF_DIRECTORY,)

    def list_options(self, key: str) -> list[str]:
        """Return the option names of the group at the dotted `key`."""
        return sorted(self._find_files(key))

    def load_option(self, key: str, name: str) -> Node:
        """Return the option `name` of the group at `key`, merged onto the options in its `defaults` list."""
        files = self._find_files(key)
        check_choice(key, name, sorted(files))
        node = _load_yaml(files[name])
        parents = [entry for entry in node.get("defaults", []) if isinstance(entry, str) and entry != "_self_"]
        if parents:
            del node["defaults"]
        return merge_nodes(*(self.load_option(key, parent) for parent in parents), node)

    def compose_config(self, command: str, options: Mapping[str, Any], defaults: Mapping[str, str]) -> Node:
        """Return what Hydra would compose for `command`. The caller may itself be running inside Hydra.

        Args:
            command: The name of a primary config, such as "train".
            options: Group choices, dotted keys and nested dicts. A value may also be a built component.
            defaults: Group choices that replace those of the primary config.
        """
        root = _load_yaml(CONF_DIRECTORY / f"{command}.yaml")
        entries = [entry for entry in root.pop("defaults") if isinstance(entry, dict)]
        groups = {group: name for entry in entries for group, name in entry.items() if "/" not in group} | dict(
            defaults
        )
        chosen = {group: name for group, name in options.items() if group in groups and isinstance(name, str)}
        overlay = self.load_option("experiment", chosen["experiment"]) if "experiment" in chosen else {}
        for entry in overlay.pop("defaults", []):
            groups |= {group.removeprefix("override /"): name for group, name in entry.items()}
        groups = {group: name for group, name in (groups | chosen).items() if group != "experiment"}
        # Another `_target_` takes other arguments than the default option does.
        replaced = {key for key, value in options.items() if isinstance(value, dict) and "_target_" in value}
        layers = {group: self.load_option(group, name) for group, name in groups.items() if group not in replaced}
        overrides = unflatten_node({key: value for key, value in options.items() if key not in chosen})
        return merge_nodes(root, layers, overlay, overrides)

    def _find_files(self, key: str) -> dict[str, Path]:
        groups = [directory.joinpath(*key.split(".")) for directory in reversed(self.directories)]
        return {path.stem: path for group in groups for path in group.glob("*.yaml")}


def merge_nodes(*nodes: Node) -> Node:
    """Merge nested dicts recursively. Later values win."""
    merged: Node = {}
    for node in nodes:
        for key, value in node.items():
            is_nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge_nodes(merged[key], value) if is_nested else value
    return merged


def flatten_node(node: Node, prefix: str = "") -> Node:
    """Turn nested dicts into one dict with dotted keys."""
    flat: Node = {}
    for key, value in node.items():
        flat |= flatten_node(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def unflatten_node(node: Node) -> Node:
    """Turn dotted keys, at any depth, into nested dicts."""
    branches = [
        reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value)
        for key, value in flatten_node(node).items()
    ]
    return merge_nodes(*branches)


def escape_interpolations(value: Any) -> Any:
    """Escape every string in `value`, so that OmegaConf reads it as typed."""
    if isinstance(value, dict):
        return {key: escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [escape_interpolations(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", str(value)) if isinstance(value, str | Path) else value


def serialize_values(node: Node) -> Node:
    """Return `node` in JSON's types. A component from Python becomes its keys, and a callback its class's name."""

    def serialize_object(value: Any) -> Any:
        if isinstance(value, Path):
            return str(value)
        if isinstance(value, FunctionType):
            return f"{value.__module__}.{value.__qualname__}"
        if not is_dataclass(type(value)):
            return type(value).__name__
        keys = {each.name: getattr(value, each.name) for each in list_arguments(type(value))}
        return {"_target_": f"{type(value).__module__}.{type(value).__qualname__}", **keys}

    return json.loads(json.dumps(node, default=serialize_object))


def _load_yaml(path: Path) -> Node:
    return yaml.safe_load(path.read_text(encoding="utf-8")) or {}
