"""Schema inference: which columns are features, and which features are categorical."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from cltr.data.limits import MAX_CATEGORY_VALUES, MAX_INFERRED_CATEGORY_VALUES
from cltr.data.options import ReaderOptions
from cltr.data.table.batch import RowBatch
from cltr.data.table.candidate_values import ValueSchema
from cltr.data.table.parsing import parse_categories, try_parse_numbers
from cltr.data.table.roles import SCORE_ROLES, ColumnRoles
from cltr.errors import InputError

_NON_FEATURE_ROLES = ("position", "click", "reward", "label", "target")
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
# Numbers with thousands separators, signs or units.
_FORMATTED_NUMBER = r"^[-+(−$€£¥\s]*(\d{1,3}([.,'\s]\d{3})+|\d+)([.,]\d+)?\s?[-%)$€£¥]?$"
_MIN_FREE_TEXT_WORDS = 5
_MAX_LOW_CARDINALITY = 20


@dataclass
class _ColumnProfile:
    """Running statistics of one column."""

    is_category: bool
    is_number: bool
    max_distinct: int
    number_count: int = 0
    text_count: int = 0
    values: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))

    @property
    def is_resolved(self) -> bool:
        return self.is_number or len(self.values) > self.max_distinct

    def add_batch(self, batch: RowBatch, column: str) -> None:
        numbers, is_text = try_parse_numbers(batch, column)
        strings = parse_categories(batch, [column]).cast(pl.String)
        formatted_count = int(strings.filter(is_text).str.contains(_FORMATTED_NUMBER).sum())
        self.number_count += int((~np.isnan(numbers)).sum()) + formatted_count
        self.text_count += int(is_text.sum()) - formatted_count
        self.is_number = not self.is_category and self.number_count > self.text_count and not len(self.values)
        if not self.is_resolved:
            self.values = pl.concat([self.values, strings.drop_nulls().unique()]).unique() + ""

    def get_exclusion_reason(self) -> str | None:
        """Return why the column is not a feature by default, or `None` if it is one."""
        if self.is_number or self.is_category:
            return None
        if not self.text_count and not self.number_count:
            return "it is empty"
        if self.is_mostly_numeric:
            return None
        if self.values.str.contains(_ISO_DATE).all():
            return "it holds dates"
        space_counts = self.values.str.count_matches(" ", literal=True).to_numpy()
        is_mostly_distinct = len(self.values) > max(_MAX_LOW_CARDINALITY, (self.text_count + self.number_count) // 2)
        is_free_text = space_counts.mean() + 1 >= _MIN_FREE_TEXT_WORDS
        if len(self.values) > self.max_distinct or is_mostly_distinct or is_free_text:
            return "free text or ids (data.categories makes it a category)"
        return None

    @property
    def is_mostly_numeric(self) -> bool:
        return self.is_number or (not self.is_category and self.number_count >= self.text_count)


class SchemaInference:
    """Profiles all feature columns on a sample, and only the unresolved ones on the full table.

    Args:
        roles: The table and its role columns, which are not features by default.
        options: Supplies `feature_columns` and `categories`.
        joined_schema: Columns that the features table supplies. They take precedence over this table's.
    """

    def __init__(self, roles: ColumnRoles, options: ReaderOptions, *, joined_schema: ValueSchema | None = None) -> None:
        self._roles, table = roles, roles.table
        self.descriptions = roles.describe_columns()
        self._is_listed = options.feature_columns is not None
        categories = set(map(table.find_column, options.categories))
        if options.feature_columns is None:
            self._names = {column: column for column in table.schema if column not in self.descriptions}
        else:
            self._names = {column: name for name in options.feature_columns if (column := table.find_column(name))}
            self._validate_listed_features()
            unlisted = [name for name in table.schema if name not in self._names and name not in self.descriptions]
            self.descriptions |= dict.fromkeys(unlisted, "unused: not among the listed features")
        self._scores = {role: roles[role] for role in SCORE_ROLES if role in roles}
        if joined_schema:
            self._exclude_joined_columns(joined_schema)
        self._profiles = {}
        for column in self._names:
            dtype = table.schema[column]
            if dtype in (pl.Date, pl.Datetime, pl.Time) and column not in categories:
                self.descriptions[column] = "unused: it holds dates"
                continue
            is_category = column in categories
            is_number = not is_category and (dtype.is_numeric() or dtype in (pl.Boolean, pl.Duration))
            max_distinct = MAX_CATEGORY_VALUES if is_category or self._is_listed else MAX_INFERRED_CATEGORY_VALUES
            self._profiles[column] = _ColumnProfile(is_category, is_number, max_distinct)

    @property
    def pending_columns(self) -> list[str]:
        """The columns that `profile_batch` still needs."""
        return [column for column, profile in self._profiles.items() if not profile.is_resolved]

    def profile_batch(self, batch: RowBatch) -> None:
        for column in self.pending_columns:
            self._profiles[column].add_batch(batch, column)

    def profile_sample(self, batches: Iterable[RowBatch]) -> None:
        for batch in batches:
            self.profile_batch(batch)
        # The full scan repeats the sample's rows, which must not be counted twice.
        for column in self.pending_columns:
            self._profiles[column].number_count = self._profiles[column].text_count = 0

    def build_schema(self) -> ValueSchema:
        """Return the inferred schema, and record each column's use in `descriptions`."""
        columns, categories = {}, {}
        for column, profile in self._profiles.items():
            if not self._is_listed and (reason := profile.get_exclusion_reason()):
                self.descriptions[column] = f"unused: {reason}"
                continue
            name, description = self._names[column], "feature"
            columns[name] = column
            if not profile.is_mostly_numeric:
                if len(profile.values) > profile.max_distinct:
                    raise InputError(
                        f"{self._roles.table.name}: {column!r} has more values than the limit of "
                        f"{profile.max_distinct:,} for a category. Group the rare ones, or leave it out."
                    )
                categories[name] = tuple(profile.values.sort())
                description = f"feature: a category of {len(profile.values):,} values"
            role = self.descriptions.get(column, "unused")
            self.descriptions[column] = description if role.startswith("unused") else f"{role} and {description}"
        features = {name: columns[name] for name in sorted(columns, key=get_natural_sort_key)}
        return ValueSchema(features, categories, self._scores)

    def scan_table(self) -> ValueSchema:
        """Run the inference in a pass of its own, for a table that needs no session pass."""
        self.profile_sample(self._roles.table.iterate_sample(self.pending_columns))
        for batch in self._roles.table.iterate_batches(self.pending_columns) if self.pending_columns else ():
            self.profile_batch(batch)
        return self.build_schema()

    def _validate_listed_features(self) -> None:
        for role in _NON_FEATURE_ROLES:
            if role in self._roles and self._roles[role] in self._names:
                raise InputError(
                    f"{self._roles.table.name}: {self._roles[role]!r} is the {role} column, so it can't be a feature. "
                    "Take it out of data.feature_columns."
                )
        for column in self._names:
            if self._roles.table.schema[column].is_nested():
                raise InputError(f"{self._roles.table.name}: {column!r} holds lists or records. Give each a column.")

    def _exclude_joined_columns(self, joined_schema: ValueSchema) -> None:
        duplicates = [column for column, name in self._names.items() if name in joined_schema.features]
        self._names = {column: name for column, name in self._names.items() if name not in joined_schema.features}
        duplicates += [self._scores.pop(role) for role in joined_schema.scores if role in self._scores]
        self.descriptions |= dict.fromkeys(duplicates, "unused: the features table has it too")


def get_natural_sort_key(name: str) -> tuple[list[str], str]:
    """Sort f2 before f10. Features are sorted by name, so that a model does not depend on the column order."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())], name
