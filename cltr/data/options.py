"""The keys of the `data` config group that the file readers take, with their defaults."""

from dataclasses import dataclass, field, fields
from typing import Any

from cltr.arguments import NOT_A_KEY, Range, check_choice, check_ranges


@dataclass
class Columns:
    """The column of each role, if it is not named after the role. `a,b` joins columns into one id."""

    session: str | None = None
    query: str | None = None
    item: str | None = None
    position: str | None = None
    click: str | None = None
    propensity: str | None = None
    logging_score: str | None = None
    randomized: str | None = None
    ranker: str | None = None
    time: str | None = None
    label: str | None = None
    context: str | None = None
    reward: str | None = None
    user: str | None = None


@dataclass(kw_only=True)
class ReaderOptions:
    path: str | None = None
    relevant_grade: float | None = None  # the lowest relevant label; by default 3 where grades reach 4, else 1

    # Judged sets
    fold: int = 1
    yahoo_set: int = 1
    join: str | None = None  # additional training directories, separated as in PATH
    cache: bool = True

    # Click tables, which include UBI exports and LightGBM's click logs
    features: str | None = None  # a second table, keyed by query and item or by item alone
    candidates: str = "logged"  # or "catalogue": every item is a candidate in every session
    columns: Columns = field(default_factory=Columns)
    feature_columns: list[str] | None = None  # by default, every usable column that has no role
    categories: list[str] = field(default_factory=list)  # features to treat as categorical, whatever their type
    ignore: list[str] = field(default_factory=list)  # columns to read as if they were absent
    position_base: int | None = None  # the top position, 0 or 1; by default inferred
    decimal_comma: bool | None = None  # by default inferred from the first rows
    time_format: str | None = None  # for ambiguous times: a strptime pattern, days or epoch
    click_actions: list[str] = field(default_factory=lambda: ["click", "item_click"])  # UBI events that are clicks

    # From Python: polars or pandas frames in place of `path` and `features`
    frame: Any = field(default=None, repr=False, metadata=NOT_A_KEY)
    features_frame: Any = field(default=None, repr=False, metadata=NOT_A_KEY)

    def __post_init__(self) -> None:
        check_choice("data.candidates", self.candidates, ("logged", "catalogue"))
        check_ranges(self, "data", position_base=Range("0 or 1, the position of the top slot", (0, 1).__contains__))


ROLES = tuple(role.name for role in fields(Columns))

# Keys under `data` whose value is one string, exactly as typed.
LITERAL_KEYS = ("path", "features", "join", "time_format", *(f"columns.{role}" for role in ROLES))
