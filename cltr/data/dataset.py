"""The result type of every reader."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum

from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


class NoteCounter(Counter[str]):
    """Counts of dropped and changed rows, keyed by a note's format string, which has one field for the count."""

    def format_notes(self) -> list[str]:
        return [template.format(count) for template, count in self.items() if count]


@dataclass
class IngestionReport:
    """How the input was parsed. Each command prints it first and stores it in its report."""

    source: str
    rows: int = 0
    columns: dict[str, str] = field(default_factory=dict)  # column -> its role, or why it is unused
    notes: list[str] = field(default_factory=list)  # counts of the rows that were dropped or changed


@dataclass(frozen=True, eq=False)
class Dataset:
    candidates: Candidates
    ingestion_report: IngestionReport
    log: ClickLog | None = None  # None for judged sets, whose clicks are simulated, and for rows to score
    splits: Array | None = None  # [queries] int8 `Split` of each query of a judged set
    relevant_grade: float = 1.0  # the lowest label that counts as relevant
