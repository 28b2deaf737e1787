"""`cltr score`: a saved model's score and rank for each row of a file."""

import glob
from pathlib import Path

import numpy as np
import polars as pl

from cltr.config.schema import ScoreConfig
from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.sources import DataSource, TableSource
from cltr.data.table_output import has_columns, write_table
from cltr.errors import InputError
from cltr.files import check_replaceable
from cltr.ranking.columns import IndicatorColumn
from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.ranker import load
from cltr.report.console import print_ingestion_report, print_line

_COLUMNS = ("query", "item", "score", "rank")


def score(config: ScoreConfig) -> None:

    if not config.model:
        raise InputError("There is no model to score with. Add model=RUN/model, a directory that `cltr train` wrote.")
    out = Path(config.out or "scores.csv").expanduser()
    _check_is_not_input(out, config.data)
    check_replaceable(out, lambda path: has_columns(path, _COLUMNS), overwrite=config.overwrite)
    ranker = load(config.model)
    dataset = ranker.read_candidates(config.data)
    print_ingestion_report(dataset.ingestion_report)

    candidates = dataset.candidates
    scores = ranker.score_rows(candidates)
    for name, (unseen_count, value_count) in count_unseen_categories(ranker.preprocessor, candidates).items():
        share = unseen_count / max(value_count, 1)
        print_line(f"  {name}: {unseen_count:,} of {value_count:,} values ({share:.1%}) were not seen in training.")
    queries = candidates.query_ids.gather(candidates.query_of_row)
    ranks = ragged.compute_ranks(scores, candidates.offsets) + 1
    table = pl.DataFrame(dict(zip(_COLUMNS, (queries, candidates.item_ids, scores, ranks), strict=True)))
    if candidates.input_order is not None:
        table = table[candidates.input_order]
    escaped_count = write_table(table, out)
    print_line(f"Wrote {len(table):,} scores to {out}")
    if escaped_count:
        print_line(
            f"  Escaped {escaped_count:,} ids that a spreadsheet would run as formulas, with a leading apostrophe. "
            "A .parquet output keeps ids exact."
        )


def count_unseen_categories(preprocessor: Preprocessor, candidates: Candidates) -> dict[str, tuple[int, int]]:
    """For each categorical feature, the number of rows whose value training never saw, and of rows with a value."""

    known = {(column.feature, column.value) for column in preprocessor.columns if isinstance(column, IndicatorColumn)}
    counts = {}
    for name in preprocessor.category_names:
        codes = candidates.features[:, candidates.feature_names.index(name)]
        codes = codes[~np.isnan(codes)].astype(np.int64)
        is_unseen = np.array([(name, value) not in known for value in candidates.categories[name]], bool)
        counts[name] = int(is_unseen[codes].sum()), len(codes)
    return counts


def _check_is_not_input(out: Path, data: DataSource) -> None:
    """Compares inodes, so that links, globs and directories that lead to `out` are covered."""
    if not out.is_file():
        return
    for path in (Path(text).expanduser() for text in (data.path, data.features) if text):
        for match in [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True)):  # noqa: PTH207
            # Of a directory with a clicks table, only that and the features table are read.
            has_shards = isinstance(data, TableSource) and match.is_dir() and not any(match.glob("clicks*"))
            if any(file.exists() and file.samefile(out) for file in (match.rglob("*") if has_shards else [match])):
                raise InputError(f"out={out} is read as input through {path}, so it is kept. Choose another out=.")
