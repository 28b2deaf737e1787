"""Recognising cltr's own output files by their content, so that no other file is deleted or replaced.

A signature stays with a file that is copied or moved, and also matches the output of cltr 0.1.0. A predicate may raise
on a malformed file: call it through `cltr.files.is_own_file`.
"""

import json
import mmap
import re
import zipfile
from pathlib import Path

_HYDRA_DEFAULTS = """\
defaults:
- common
- _self_
- override hydra/job_logging: none
- override hydra/hydra_logging: none
"""
CONFIG_HEADER = "# Written by cltr.\n" + _HYDRA_DEFAULTS
EVENT_FILE_SUFFIX = ".cltr"
PARQUET_METADATA = {"writer": "cltr"}

# cltr 0.1.0 wrote none of the three markers above.
_UNMARKED_CONFIG_HEADER = _HYDRA_DEFAULTS + "data:\n  kind: "
_UNMARKED_EVENT_TAGS = (b"head/val/ed_dr_dcg", b"val/denoised_dcg", b"examination/estimate")
_PREFIX_BYTES = 1024


def is_config(path: Path) -> bool:
    return _read_prefix(path).startswith((CONFIG_HEADER, _UNMARKED_CONFIG_HEADER))


def is_json_report(path: Path) -> bool:
    report = json.loads(path.read_bytes())
    return report["command"] in ("train", "evaluate", "bias") and "reading" in report


def is_html_report(path: Path) -> bool:
    return "<title>cltr: " in _read_prefix(path)


def is_curve(path: Path) -> bool:
    """Users may write this format by hand, so the layout must match too."""
    text = path.read_text(encoding="utf-8")
    curve = json.loads(text)
    return curve["format"] == "cltr-examination" and text == json.dumps(curve, indent=1) + "\n"


def is_model_file(path: Path) -> bool:
    """Whether `path` is in a directory whose `model.json` describes a saved model."""
    return json.loads(path.with_name("model.json").read_bytes())["format"] == "cltr-model"


def is_run_record(path: Path) -> bool:
    return "the data" in json.loads(path.read_bytes())["identity"]


def is_checkpoint(path: Path) -> bool:
    """Searches the archive's pickle for keys that checkpoints of formats 1 and 2 share, without loading it."""
    with zipfile.ZipFile(path) as archive:
        pickled = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("/data.pkl"))
    return all(key in pickled for key in (b"_extra_state", b"format", b"curves"))


def is_event_file(path: Path) -> bool:
    if path.name.endswith(EVENT_FILE_SUFFIX):
        return True
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(tag) >= 0 for tag in _UNMARKED_EVENT_TAGS)


def is_simulated_table(path: Path) -> bool:
    """An unmarked table counts only beside the config of `cltr simulate` 0.1.0, and with that command's columns."""
    import polars as pl

    try:
        metadata, columns = pl.read_parquet_metadata(path), list(pl.read_parquet_schema(path))
    except pl.exceptions.PolarsError:
        return False
    if PARQUET_METADATA.items() <= metadata.items():
        return True
    config = path.with_name("config.yaml").read_text(encoding="utf-8")
    is_simulation = config.startswith(_UNMARKED_CONFIG_HEADER) and "\ncutoff:" not in config
    pattern = r"session,query,item,position,click(,propensity)?(,context)?(,randomized)?(,ranker)?"
    pattern += r"|query,item(,context)?,label(,logging_score)?(,\d+)+"
    return is_simulation and re.fullmatch(pattern, ",".join(columns)) is not None


def is_onnx_export(path: Path) -> bool:
    """The serialised `producer_name` follows the two bytes of `ir_version`."""
    with path.open("rb") as stream:
        return stream.read(8)[2:] == b"\x12\x04cltr"


def is_search_engine_export(path: Path) -> bool:
    """Single-line JSON, exactly as `json.dumps` formats it, that has a generated feature name such as `c0_price`."""
    text = path.read_text(encoding="utf-8")
    return text == json.dumps(json.loads(text)) + "\n" and re.search(r'"c\d+[_"\\]', text) is not None


def _read_prefix(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as stream:
        return stream.read(_PREFIX_BYTES)
