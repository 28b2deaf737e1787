"""Reading SVMlight files into one matrix in two passes: a scan for its shape, then a block-wise parse into it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from cltr.data import ragged
from cltr.data import svmlight_syntax as syntax
from cltr.data.limits import MAX_FEATURES, check_matrix_size
from cltr.data.lines import iterate_blocks
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.threads import map_parallel

BLOCK_BYTES = 2 << 20  # larger blocks need fewer Python calls and more memory per thread
_ERROR_MESSAGES = {
    syntax.INVALID_LABEL: "{field!r} is not a label. Each line must read `label qid:ID 1:value 2:value ...`.",
    syntax.INVALID_PAIR: "{field!r} is not `id:value`. The line is truncated or corrupt; repair or remove it.",
    syntax.DUPLICATE_ID: "{field!r} repeats a feature id on this line. Keep one value for each id.",
    syntax.ID_TOO_LARGE: f"{{field!r}} has a feature id above the limit of {MAX_FEATURES:,}. Number them from 1.",
    syntax.EXTRA_ROW: "the file changed while it was being read. Run the command again.",
}


@dataclass(frozen=True)
class SvmlightRows:
    """The parsed rows of some files, in line order."""

    features: Array  # [rows, features] float32
    rows: pl.DataFrame  # file (an index), line, label, and qid and docid, which are null where absent
    feature_names: tuple[str, ...]
    notes: list[str]


@dataclass(frozen=True)
class _FileScan:
    path: Path
    row_offsets: Array  # [blocks + 1]
    line_offsets: Array  # [blocks + 1]
    ids: range  # from the minimum feature id, or 1 if that is lower, to the maximum
    max_id_line: int

    @property
    def row_count(self) -> int:
        return int(self.row_offsets[-1])


def parse_files(paths: list[Path], *, training_file_count: int, feature_ids: list[int] | None = None) -> SvmlightRows:
    """Parse `paths` into one matrix.

    Args:
        paths: Plain or compressed SVMlight files, training files first.
        training_file_count: The number of training files, whose range of feature ids gives the default columns.
        feature_ids: The feature id of each column. Other ids are ignored.
    """
    scans = [_scan_file(path) for path in paths]
    widest = max(scans[:training_file_count], key=lambda scan: scan.ids.stop)
    if feature_ids is None:
        feature_ids = list(range(min(scan.ids.start for scan in scans[:training_file_count]), widest.ids.stop))
    offsets = ragged.compute_offsets(np.array([scan.row_count for scan in scans]))
    check_matrix_size(
        int(offsets[-1]),
        len(feature_ids),
        source=f"{widest.path}, line {widest.max_id_line}",
        remedy="Number the features from 1 without gaps, or use fewer rows.",
    )
    features = np.zeros((offsets[-1], len(feature_ids)), np.float32)
    column_of_id = np.full(MAX_FEATURES + 1, -1, np.int32)
    column_of_id[feature_ids] = np.arange(len(feature_ids))
    notes: list[str] = []
    rows = pl.concat(
        _parse_file(scan, column_of_id, features[offsets[file] : offsets[file + 1]], notes).with_columns(file=file)
        for file, scan in enumerate(scans)
    )
    return SvmlightRows(features, rows, tuple(map(str, feature_ids)), notes)


def _scan_file(path: Path) -> _FileScan:
    tasks = (np.frombuffer(block, np.uint8) for block, _ in iterate_blocks(path, BLOCK_BYTES))
    counts = list(map_parallel(syntax.scan_block, tasks))
    rows, lines, min_ids, max_ids, max_id_lines = np.array(counts, np.int64).reshape(-1, 5).T
    if not rows.sum():
        raise InputError(f"{path} has no rows. Each line must read `label qid:ID 1:value 2:value ...`.")
    line_offsets, widest = ragged.compute_offsets(lines) + 1, max_ids.argmax()
    ids = range(min(int(min_ids.min()), 1), int(max_ids[widest]) + 1)
    max_id_line = int(line_offsets[widest] + max_id_lines[widest])
    return _FileScan(path, ragged.compute_offsets(rows), line_offsets, ids, max_id_line)


def _parse_file(scan: _FileScan, column_of_id: Array, features: Array, notes: list[str]) -> pl.DataFrame:
    path = scan.path
    labels = np.empty(scan.row_count, np.float32)
    lines, widths = np.empty(scan.row_count, np.int64), np.empty(scan.row_count, np.int32)

    def parse_rows(index: int, block: bytearray, is_terminated: bool) -> tuple[bytes, int, bool]:
        rows = slice(*scan.row_offsets.take([index, index + 1], mode="clip"))
        first_line = scan.line_offsets.take(index, mode="clip")
        text, id_buffer = np.frombuffer(block, np.uint8), np.empty(len(block), np.uint8)
        error_code, offset, id_length, infinite_count = syntax.parse_block(
            text, column_of_id, features[rows], labels[rows], lines[rows], widths[rows], id_buffer
        )
        if error_code:
            line = first_line + block.count(b"\n", 0, offset)
            field = block[offset : offset + 40].split(b" ")[0].splitlines()[0].decode(errors="replace")
            raise InputError(f"{path}, line {line}: {_ERROR_MESSAGES[error_code].format(field=field)}")
        lines[rows] += first_line
        return id_buffer[:id_length].tobytes(), infinite_count, is_terminated

    tasks = ((index, *block) for index, block in enumerate(iterate_blocks(path, BLOCK_BYTES)))
    id_blocks, infinite_counts, terminated = zip(*map_parallel(lambda task: parse_rows(*task), tasks), strict=True)
    names = pl.Series([b"".join(id_blocks).decode(errors="backslashreplace")]).str.split(" ")[0][:-1]
    names = names.set(names == "", None)
    if len(names) != 2 * scan.row_count:
        raise InputError(f"{path}: {_ERROR_MESSAGES[syntax.EXTRA_ROW]}")
    if not scan.ids:
        raise InputError(f"{path} has labels but no features. Add them to each line as `1:value 2:value ...`.")
    # Truncation between two fields leaves a valid line, so it is detectable only if all other lines are dense.
    if not terminated[-1] and len(widths) > 2 and (widths[:-1] == len(scan.ids)).all() and widths[-1] < widths[0]:
        raise InputError(
            f"{path}, line {lines[-1]}: the file ends after {widths[-1]} of {widths[0]} features. "
            "It is truncated; copy it again, or end the line with a newline if it is complete."
        )
    if sum(infinite_counts):
        notes.append(f"{path.name}: {sum(infinite_counts):,} values are infinite in float32 and were read as missing.")
    if unused := int((column_of_id[scan.ids] < 0).sum()):
        notes.append(f"{path.name}: {unused:,} feature ids are not among the training features and were ignored.")
    return pl.DataFrame({"line": lines, "label": labels, "qid": names[::2], "docid": names[1::2]})
