"""`cltr export`: a saved model, with its preprocessing, in the format of a serving engine."""

import json
from pathlib import Path
from typing import Any

from cltr.config.schema import ExportSettings
from cltr.errors import InputError
from cltr.export.elasticsearch import to_elasticsearch
from cltr.export.precision import describe_rounding
from cltr.export.solr import to_solr
from cltr.files import check_replaceable, check_writable, write_atomically
from cltr.ranking.ranker import Ranker, load
from cltr.report.console import print_line
from cltr.signatures import is_onnx_export, is_search_engine_export

FORMATS = ("onnx", "solr", "elasticsearch", "opensearch")
_SEARCH_ENGINE_FILES = ("features.json", "model.json")


def export(config: ExportSettings, ranker: Ranker | None = None) -> None:
    """Export `ranker`, or else the saved model that the config name."""

    if config.format not in FORMATS:
        raise InputError(f"There is no format {config.format!r}. Choose one of {', '.join(FORMATS)}.")
    out = Path(config.out or f"ranker.{config.format}").expanduser()
    _check_output(out, config)
    if ranker is None:
        if not config.model:
            raise InputError("There is no model to export. Add model=RUN/model, a directory that `cltr train` wrote.")
        ranker = load(config.model)
    notes = _write_onnx(ranker, out) if config.format == "onnx" else _write_for_search_engine(ranker, out, config)
    print_line(f"Wrote {out}", "bold")
    for note in notes:
        print_line(f"  {note}")


def _check_output(out: Path, config: ExportSettings) -> None:
    if config.format == "onnx":
        check_replaceable(out, is_onnx_export, overwrite=config.overwrite)
        return
    # The directory is replaced as a whole, so that its two files always belong together.
    names = {path.name for path in out.iterdir()} if out.is_dir() else set()
    if out.is_symlink() or out.is_file() or names - {*_SEARCH_ENGINE_FILES, ".DS_Store"}:
        expected = " and ".join(_SEARCH_ENGINE_FILES)
        raise InputError(f"{out} is not a directory of only {expected}, so it is kept. Choose another out=.")
    check_writable(out.parent)
    for name in _SEARCH_ENGINE_FILES:
        check_replaceable(out / name, is_search_engine_export, overwrite=config.overwrite)


def _write_onnx(ranker: Ranker, out: Path) -> list[str]:
    try:
        from cltr.export.onnx_graph import to_onnx
        from cltr.export.precision import describe_rounding
    except ModuleNotFoundError as error:
        raise InputError(f"format=onnx needs the {error.name} package. Install it: pip install onnx") from None
    model = to_onnx(ranker)
    with write_atomically(out) as draft:
        draft.write_bytes(model.SerializeToString())
    notes = [f"Columns of the input {entry.key!r}, in order: {entry.value}" for entry in model.metadata_props]
    return notes + describe_rounding(ranker.preprocessor, "onnx", {})


def _write_for_search_engine(ranker: Ranker, out: Path, config: ExportSettings) -> list[str]:

    sources = _read_sources(Path(config.sources).expanduser()) if config.sources else {}
    names = ranker.preprocessor.feature_names
    upload = (to_solr if config.format == "solr" else to_elasticsearch)(ranker, config.name, sources)
    files = dict(zip(_SEARCH_ENGINE_FILES, (upload.features, upload.model), strict=True))
    with write_atomically(out) as draft:
        draft.mkdir()
        for name, content in files.items():
            (draft / name).write_text(json.dumps(content, allow_nan=False) + "\n", encoding="utf-8")

    notes = [f"Upload {' and then '.join(files)}. The model is named {config.name!r}."]
    if fields := [name for name in names if name not in sources]:
        notes.append(f"Read from the index fields of the same name (sources= changes that): {', '.join(fields)}")
    if unused := [name for name in sources if name not in names]:
        notes.append(f"In {config.sources} but not in the model: {', '.join(unused)}")
    if upload.offset:
        notes.append(f"Each score is cltr's score {upload.offset:+.9g}, because the engine refuses negative scores.")
    return notes + describe_rounding(ranker.preprocessor, config.format, sources)


def _read_sources(path: Path) -> dict[str, Any]:
    try:
        sources = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}). Give sources= a JSON file.") from None
    if not isinstance(sources, dict):
        raise InputError(f'{path} is not a JSON object. Write it as {{"feature": source, ...}}.')
    return sources
