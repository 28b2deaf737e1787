"""From a composed config to typed objects: each `_target_` is imported, type-checked and constructed."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import Field, asdict, dataclass, field, is_dataclass, make_dataclass
from typing import Any, get_origin

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cltr.arguments import DEFAULT_OPTION, find_nearest, list_arguments
from cltr.config.migration import resolve_target
from cltr.config.options import Node, SearchPath, escape_interpolations, flatten_node
from cltr.config.schema import CommandConfig
from cltr.errors import InputError


@dataclass(frozen=True)
class ConfigBuilder:
    """Builds a command's config. A dataclass gets its arguments type-checked and its defaults recorded."""

    search_path: SearchPath
    schema: type[CommandConfig]

    def build_config(self, node: Node) -> Any:
        """Return an instance of `schema` from the composed, resolved `node`."""
        config, values = self._build_dataclass(self.schema, node, "")
        config.values = values
        return config

    def list_keys(self) -> set[str]:
        """Return every dotted key of the schema, and of the options of its groups."""
        keys = set(flatten_node(asdict(create_key_schema(self.schema)())))
        for group in (each.name for each in list_arguments(self.schema)):
            keys |= {group, *(f"{group}.{key}" for key in self._list_option_keys(group))}
        return keys

    def raise_for_unknown_key(self, key: str, *other_keys: str) -> None:
        nearest = find_nearest(key, sorted({*self.list_keys(), *other_keys}))
        raise InputError(f"There is no key {key}. Did you mean {nearest}?")

    def _list_option_keys(self, group: str) -> set[str]:
        options = (self.search_path.load_option(group, name) for name in self.search_path.list_options(group))
        return {key for option in options for key in (*option, *flatten_node(option))}

    def _build_dataclass(self, cls: type, node: Node, group: str) -> tuple[Any, Node]:
        """Return an instance of `cls` and its complete keys. `group` is the dotted key of `node`."""
        arguments, prefix = {each.name: each for each in list_arguments(cls)}, f"{group}." * bool(group)
        # A key of a sibling option is ignored, so that one command line can sweep over the group.
        unknown = node.keys() - arguments.keys()
        if unknown and group:
            unknown -= self._list_option_keys(group)
        if unknown:
            self.raise_for_unknown_key(prefix + min(unknown), *(prefix + name for name in arguments))
        plain = {name: node[name] for name in node.keys() & arguments.keys() if _is_plain(arguments[name])}
        with explain_config_errors(prefix):
            checked = OmegaConf.merge(OmegaConf.structured(create_key_schema(cls)), escape_interpolations(plain))
            values: Any = OmegaConf.to_container(checked, resolve=True)
        built, siblings = {}, {name: values[name] for name, each in arguments.items() if _is_plain(each)}
        for name, argument in arguments.items():
            key, value = prefix + name, node.get(name, values[name])
            if DEFAULT_OPTION in argument.metadata:
                built[name], values[name] = self._build_component(argument, value, key, siblings)
            elif is_dataclass(argument.type) and isinstance(argument.type, type):
                built[name], values[name] = self._build_dataclass(argument.type, _require_node(value, key), key)
            else:
                built[name] = values[name] = siblings.get(name, value)
        return cls(**built), values

    def _build_component(self, argument: Field[Any], value: Any, key: str, siblings: Node) -> tuple[Any, Any]:
        """`value` is an option's name, a list of names, a node with a `_target_`, or a built object."""
        if get_origin(argument.type) is dict:
            names = self.search_path.list_options(key) if value is None else value
            if not isinstance(names, list | tuple):
                raise InputError(f"{key} is not valid: it takes a list of names, such as [{names}].")
            return {name: self._build_option(name, key, siblings) for name in names}, value
        if isinstance(value, str):
            return self._build_option(value, key, siblings), value
        if isinstance(value, dict):
            node = resolve_target(self.search_path, key, value, argument.metadata[DEFAULT_OPTION])
            return self._build_target(node, key)
        if value is None or isinstance(value, int | float | list):
            raise InputError(f"{key}={value} is not valid: it takes {', '.join(self.search_path.list_options(key))}.")
        return value, value

    def _build_option(self, name: str, key: str, siblings: Node) -> Any:
        """Build the option `name`, whose file can interpolate `siblings`. A dotted name is imported as it is."""
        if "." in name:
            return import_object(key, name)
        parent = OmegaConf.create(escape_interpolations(siblings) | {name: self.search_path.load_option(key, name)})
        with explain_config_errors(f"{key}="):
            node: Any = OmegaConf.to_container(parent[name], resolve=True)
        return self._build_target(node, key)[0]

    def _build_target(self, node: Node, key: str) -> tuple[Any, Node]:
        target = import_object(f"{key}._target_", node.get("_target_", ""))
        if not (is_dataclass(target) and isinstance(target, type)):
            return instantiate_targets(key, node), node
        arguments = {name: value for name, value in node.items() if name != "_target_"}
        component, values = self._build_dataclass(target, arguments, key)
        return component, {"_target_": node["_target_"], **values}


def create_key_schema(cls: type) -> type:
    """Return a dataclass that OmegaConf accepts, with the keys of `cls`: a component becomes its option's name."""
    specifications: list[Any] = []
    for argument in list_arguments(cls):
        if DEFAULT_OPTION in argument.metadata:
            specifications.append((argument.name, Any, argument.metadata[DEFAULT_OPTION]))
        elif is_dataclass(argument.type) and isinstance(argument.type, type):
            nested = create_key_schema(argument.type)
            specifications.append((argument.name, nested, field(default_factory=nested)))
        else:
            default = field(default=argument.default, default_factory=argument.default_factory)
            specifications.append((argument.name, argument.type, default))
    return make_dataclass(cls.__name__, specifications, kw_only=True)


def instantiate_targets(key: str, value: Any) -> Any:
    """Build each dict with a `_target_` in `value`, the setting at `key`. Other objects are kept, and not copied."""
    if isinstance(value, list | tuple):
        return [instantiate_targets(key, item) for item in value]
    if not isinstance(value, dict):
        return value
    if "_target_" not in value:
        return {name: instantiate_targets(f"{key}.{name}", item) for name, item in value.items()}
    try:
        return instantiate(escape_interpolations(value), _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        raise InputError(f"{key} cannot be built from {value['_target_']}: {str(cause).splitlines()[0]}") from None


def import_object(key: str, name: str) -> Any:
    """Import the dotted `name`, the value of `key`. Names come from a config, never from a saved model."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{key}={name} cannot be imported: {error}") from None


@contextmanager
def explain_config_errors(prefix: str = "") -> Iterator[None]:
    """Turn OmegaConf's errors into an InputError that names the key, after `prefix`."""
    try:
        yield
    except OmegaConfBaseException as error:
        key = f"{prefix}{error.full_key or ''}".rstrip(".") or "A setting"
        raise InputError(f"{key} is not valid: {str(error).splitlines()[0]}") from None


def _is_plain(argument: Field[Any]) -> bool:
    """Whether OmegaConf checks the value. A free-form dict may hold objects, such as callbacks."""
    return not (DEFAULT_OPTION in argument.metadata or is_dataclass(argument.type) or get_origin(argument.type) is dict)


def _require_node(value: Any, key: str) -> Node:
    if not isinstance(value, dict):
        raise InputError(f"{key}={value} is not valid: {key} is a group of keys. Set {key}.KEY=VALUE.")
    return value
