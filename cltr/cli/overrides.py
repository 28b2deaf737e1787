"""From what the user typed to overrides that Hydra reads as they were meant."""

from hydra.core.override_parser.types import Quote, QuotedString

from cltr.arguments import check_choice
from cltr.config.builder import ConfigBuilder
from cltr.config.options import escape_interpolations
from cltr.config.schema import TrainConfig
from cltr.data.options import LITERAL_KEYS
from cltr.errors import InputError

# Paths and names, which Hydra's grammar would reject or retype.
_LITERAL_KEYS = {"out", "model", "name", "sources", "target.model", "target.column", "examination.path"} | {
    f"data.{key}" for key in LITERAL_KEYS
}
_NAME_LIST_KEYS = {"data.feature_columns", "data.categories", "data.ignore", "data.click_actions"}
_SEARCH_PATH_FLAGS = ("--config-dir", "-cd", "--config-path", "-cp")
_FLAGS_WITH_VALUES = (*_SEARCH_PATH_FLAGS, "--config-name", "-cn", "--cfg", "-c", "--package", "-p", "--info", "-i")


def parse_arguments(arguments: list[str], builder: ConfigBuilder) -> tuple[list[str], dict[str, str]]:
    """Return Hydra's flags, and the override for each key. A mistyped built-in key or option raises InputError."""
    extends_search_path = any(word.partition("=")[0] in (*_SEARCH_PATH_FLAGS, "hydra.searchpath") for word in arguments)
    flags, overrides, known_keys = [], {}, builder.list_keys()
    if builder.schema is TrainConfig:
        known_keys.add("experiment")
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if argument.startswith("-") or previous in _FLAGS_WITH_VALUES:
            flags.append(argument)
            continue
        typed_key, equals, value = argument.partition("=")
        key = typed_key.lstrip("+~")
        if not equals and typed_key == key:
            raise InputError(f"{argument!r} is no key=value pair. For a file, write data=table data.path={argument}")
        if not key.startswith("hydra"):
            # A nested group such as learner/weights is chosen by its key, which a stored config holds too.
            key, typed_key = key.replace("/", "."), typed_key.replace("/", ".")
            group, is_nested, _ = key.partition(".")
            options = builder.search_path.list_options(group)
            # A component checks its own keys when it is built, and Lightning checks the trainer's.
            is_open = bool(is_nested and (options or group == "trainer"))
            if (group if is_open else key) not in known_keys:
                builder.raise_for_unknown_key(key)
            if typed_key == key and (is_open or (options and value.startswith("{"))):
                typed_key = f"++{key}"
            elif options and not is_nested and not value.startswith("{"):
                for option in value.split(",") if equals and not extends_search_path and "(" not in value else []:
                    check_choice(key, option, options)
                typed_key = typed_key.lstrip("+")
        if key in _LITERAL_KEYS and equals:
            value = _quote_text(value)
        elif key in _NAME_LIST_KEYS and value != "null":
            names = value.removeprefix("[").removesuffix("]").split(",")
            value = f"[{','.join(_quote_text(name.strip()) for name in names if name.strip())}]"
        overrides[key] = f"{typed_key}{equals}{value}"
    return flags, overrides


def _quote_text(text: str) -> str:
    # Quotes are what a Hydra user would add, so a value that is wrapped in them is unwrapped first.
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    return QuotedString(escape_interpolations(text), Quote.single).with_quotes()
