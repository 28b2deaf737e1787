"""Assignment of columns to roles such as session, item, position and click."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cltr.data.options import ROLES, ReaderOptions
from cltr.data.table.files import UNNAMED_PREFIX
from cltr.data.table.input_table import InputTable, normalize_name
from cltr.errors import InputError

SCORE_ROLES = ("logging_score", "target", "label")  # per-candidate numbers that are not features

# A column with one of these names is never a feature by default, even where another column has the role.
_RESERVED_NAMES = {role: (role,) for role in ROLES} | {
    "session": ("session", "session_id", "search_id", "request_id"),
    "query": ("query", "query_id", "qid"),
    "item": ("item", "item_id", "doc_id", "document_id", "product_id"),
    "propensity": ("propensity", "propensity_score"),
    "randomized": ("randomized", "randomised"),
    "time": ("time", "timestamp", "datetime", "date"),
    "user": ("user", "user_id"),
}
# These may also be features, such as an item's past clicks, so they match only if the role is unassigned.
_FALLBACK_NAMES = {"position": ("pos", "rank"), "click": ("clicked", "is_click", "is_clicked", "clicks")}
_COMPOSITE_KEY_ROLES = ("session", "query", "item", "ranker", "context", "user")
_ROW_INDEX = re.compile(rf"{UNNAMED_PREFIX}\d+|Unnamed: \d+|__index_level_\d+__")


@dataclass(frozen=True)
class ColumnRoles:
    table: InputTable
    columns: dict[str, tuple[str, ...]]  # role -> its columns; several for a composite key

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __getitem__(self, role: str) -> str:
        return self.columns[role][0]

    def get_columns(self, *roles: str) -> list[str]:
        """Return the columns of `roles`, skipping unassigned roles."""
        return [column for role in roles for column in self.columns.get(role, ())]

    def require_roles(self, *roles: str) -> None:
        """Raise `InputError` if one of `roles` has no column."""
        for role in roles:
            if role not in self:
                raise InputError(
                    f"{self.table.name} has no {role} column. Name it with data.columns.{role}=NAME. "
                    + self.table.suggest_column(role)
                )

    def describe_columns(self) -> dict[str, str]:
        """Map each column that is not a feature by default to its role, or to the reason why it is unused."""
        descriptions = dict.fromkeys(self.table.ignored, "unused: listed in data.ignore")
        reserved = {normalize_name(name): role for role, names in _RESERVED_NAMES.items() for name in names}
        for column, dtype in self.table.schema.items():
            if role := reserved.get(normalize_name(column)):
                descriptions[column] = f"unused: named like a {role} column"
            elif _ROW_INDEX.fullmatch(column):
                descriptions[column] = "unused: it has no name"
            elif dtype.is_nested() or dtype.is_object():
                descriptions[column] = "unused: it holds lists or records"
        for column in self.get_columns(*self.columns):
            descriptions[column] = " and ".join(role for role, columns in self.columns.items() if column in columns)
        return descriptions


def get_configured_columns(options: ReaderOptions, target_column: str | None = None) -> dict[str, str]:
    """Map each role that the user configured to its column name."""
    names = {role: getattr(options.columns, role) for role in ROLES} | {"target": target_column}
    return {role: name for role, name in names.items() if name}


def assign_roles(
    table: InputTable, roles: Iterable[str], configured: dict[str, str], features: Collection[str] = ()
) -> ColumnRoles:
    """Assign columns of `table` to `roles`: first the configured ones, then by conventional name.

    Args:
        configured: Role -> the column name that the user configured.
        features: Columns listed as features. They match a role only by its exact name, not by an alias.
    """
    roles = list(roles)
    columns = {
        role: matches
        for role in roles
        if role in configured and (matches := _find_role_columns(table, role, configured[role]))
    }
    # A column may have two roles, such as logging score and target, but a click column named `label` is not a label.
    exclusive = {columns[role] for role in ("item", "position", "click") if role in columns}
    assigned = set(columns.values()) | {(table.find_column(name),) for name in features}
    for role in (role for role in roles if role in _RESERVED_NAMES and role not in columns):
        for name in (*_RESERVED_NAMES[role], *_FALLBACK_NAMES.get(role, ())):
            if (column := table.find_column(name)) and (column,) not in (exclusive if name == role else assigned):
                columns[role] = (column,)
                break
    for role, matches in columns.items():
        for column in matches:
            if table.schema[column].is_nested() or table.schema[column].is_object():
                raise InputError(
                    f"{table.name}: the {role} column {column!r} holds lists or records. "
                    "Give each item of each list a row of its own."
                )
    return ColumnRoles(table, {role: columns[role] for role in roles if role in columns})


def validate_column_names(tables: list[InputTable], configured: dict[str, str], options: ReaderOptions) -> None:
    """Raise `InputError` if an option names a column that none of `tables` has."""
    for role, name in configured.items():
        if not any(_find_role_columns(table, role, name) for table in tables):
            _raise_for_missing_column(tables[0], "target.column" if role == "target" else f"data.columns.{role}", name)
    for key in ("feature_columns", "categories"):
        for name in getattr(options, key) or ():
            if not any(table.find_column(name) for table in tables):
                _raise_for_missing_column(tables[-1], f"data.{key}", name)
    ignored = {normalize_name(column) for table in tables for column in table.ignored}
    for name in options.ignore:
        if normalize_name(name) not in ignored:
            _raise_for_missing_column(tables[0], "data.ignore", name)


def _raise_for_missing_column(table: InputTable, key: str, name: str) -> None:
    raise InputError(f"{table.name} has no column {name!r}, which {key} names. {table.suggest_column(name)}")


def _find_role_columns(table: InputTable, role: str, name: str) -> tuple[str, ...]:
    names = [name] if table.find_column(name) or role not in _COMPOSITE_KEY_ROLES else name.split(",")
    matches = tuple(filter(None, map(table.find_column, names)))
    return matches if len(matches) == len(names) else ()
