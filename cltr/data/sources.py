"""The options of the `data` config group: one class for each input format."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

from cltr.arguments import POSITIVE, Range, check_ranges
from cltr.data.dataset import Dataset
from cltr.data.demo import generate_demo
from cltr.data.judged import read_judged_candidates, read_judged_set
from cltr.data.lightgbm import read_lightgbm_log
from cltr.data.options import ReaderOptions
from cltr.data.table.input_table import InputTable
from cltr.data.table.paths import describe_skipped_files, find_named_entries, find_shards, list_entries
from cltr.data.table.reader import read_click_log, read_scoring_candidates
from cltr.data.ubi import read_ubi
from cltr.errors import InputError


@dataclass(kw_only=True)
class DataSource(ReaderOptions, ABC):
    """The base of the `data` group's options. `option_name` is the `data=` value that error messages name."""

    option_name: ClassVar[str] = "custom"

    @abstractmethod
    def read_dataset(self, target_column: str | None = None) -> Dataset:
        """Return a judged set or a click log. `target_column` names a column of scores to keep out of the features."""

    @abstractmethod
    def read_candidates(self, feature_names: Sequence[str], category_names: Collection[str]) -> Dataset:
        """Return rows for a model to score, with those of its features that the data has."""

    def with_tables(self, log: Any, features: Any) -> Self:
        """Return this source reading `log` and `features`. Each is a polars or pandas frame, a path or None."""
        changes: dict[str, Any] = {}
        for table, path_name, frame_name in ((log, "path", "frame"), (features, "features", "features_frame")):
            if table is not None:
                changes |= {path_name: str(table)} if isinstance(table, str | PathLike) else {frame_name: table}
        return replace(self, **changes)

    def _get_path(self) -> Path:
        if not self.path:
            raise InputError(f"data={self.option_name} needs a file or directory. Add data.path=...")
        return Path(self.path).expanduser()

    def _raise_for_target_column(self, target_column: str | None) -> None:
        if target_column:
            raise InputError(f"target.column needs named columns, not data={self.option_name}. Use data=table.")


@dataclass(kw_only=True)
class DemoSource(DataSource):
    """A generated judged set."""

    option_name = "demo"
    demo_queries: int = 1000
    demo_min_items: int = 10
    demo_max_items: int = 40
    demo_features: int = 24

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.path:
            raise InputError("data=demo takes no data.path. Add data=table, ubi, letor, yahoo or svmlight.")
        check_ranges(self, "data", demo_queries=Range("at least 3", lambda count: count >= 3), demo_features=POSITIVE)
        item_counts = Range("at least data.demo_min_items", lambda count: count >= self.demo_min_items)
        check_ranges(self, "data", demo_min_items=POSITIVE, demo_max_items=item_counts)

    def read_dataset(self, target_column: str | None = None) -> Dataset:
        self._raise_for_target_column(target_column)
        return generate_demo(self.demo_queries, self.demo_features, self.demo_min_items, self.demo_max_items, self)

    def read_candidates(self, feature_names: Sequence[str], category_names: Collection[str]) -> Dataset:
        return self.read_dataset()


class SvmlightSource(DataSource):
    """SVMlight, LETOR and RankLib files. A LightGBM file with a `.position` file is a click log."""

    option_name = "svmlight"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "data", fold=POSITIVE, yahoo_set=POSITIVE)

    def read_dataset(self, target_column: str | None = None) -> Dataset:
        if table := read_lightgbm_log(self._get_path(), self):
            return read_click_log(table, None, self, target_column)
        self._raise_for_target_column(target_column)
        return read_judged_set(self._get_path(), self)

    def read_candidates(self, feature_names: Sequence[str], category_names: Collection[str]) -> Dataset:
        return read_judged_candidates(self._get_path(), self, tuple(feature_names))


class LetorSource(SvmlightSource):
    option_name = "letor"


class YahooSource(SvmlightSource):
    """The Yahoo Learning to Rank Challenge, in which grades 3 and 4 are relevant by default."""

    option_name = "yahoo"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.relevant_grade is None:
            self.relevant_grade = 3.0


class TableSource(DataSource):
    """A click table with one row for each shown item."""

    option_name = "table"

    def read_dataset(self, target_column: str | None = None) -> Dataset:
        return read_click_log(*self._open_tables(), self, target_column)

    def read_candidates(self, feature_names: Sequence[str], category_names: Collection[str]) -> Dataset:
        source = replace(self, feature_columns=list(feature_names), categories=list(category_names))
        return read_scoring_candidates(*source._open_tables(), source)

    def _open_tables(self) -> tuple[InputTable, InputTable | None]:
        features_path = Path(self.features).expanduser() if self.features else None
        log_table, features = self._open_log(features_path)
        if self.features_frame is not None:
            features = InputTable.from_frame(self.features_frame, "the features frame", self)
        elif features_path:
            features = InputTable.from_path(features_path, self)
        if features:
            # Ids must be normalised identically on both sides of the join.
            log_table.is_sharded = features.is_sharded = log_table.is_sharded or features.is_sharded
        return log_table, features

    def _open_log(self, features_path: Path | None) -> tuple[InputTable, InputTable | None]:
        """Return the log, and its directory's features table unless `features` is set."""
        if self.frame is not None:
            return InputTable.from_frame(self.frame, "the data frame", self), None
        if not (entries := find_named_entries(directory := self._get_path(), "clicks")):
            return InputTable.from_path(directory, self), None
        log_table, features = InputTable.from_path(directory, self, find_shards(directory, entries=entries)), None
        has_features = features_path is not None or self.features_frame is not None
        if not has_features and (feature_entries := find_named_entries(directory, "features")):
            shards = find_shards(directory, entries=feature_entries)
            features = InputTable.from_path(directory / "features*", self, shards)
            entries += feature_entries
        if skipped := set(list_entries(directory)) - {*entries, features_path}:
            log_table.notes.append(describe_skipped_files(directory, skipped, "the log is clicks.*"))
        return log_table, features


class UbiSource(TableSource):
    """OpenSearch User Behavior Insights records."""

    option_name = "ubi"

    def read_dataset(self, target_column: str | None = None) -> Dataset:
        # `read_ubi` has already applied `position_base` to the ordinals.
        return read_click_log(*self._open_tables(), replace(self, position_base=1), target_column)

    def _open_log(self, features_path: Path | None) -> tuple[InputTable, InputTable | None]:
        return read_ubi(self._get_path(), self), None
