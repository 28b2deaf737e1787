"""checkpoints/run.json: the data and keys that a run's checkpoints belong to."""

import json
import zlib
from dataclasses import fields
from pathlib import Path

import numpy as np

from cltr.config.migration import resolve_target
from cltr.config.options import Node, SearchPath, flatten_node, serialize_values, unflatten_node
from cltr.config.schema import TrainConfig
from cltr.errors import InputError
from cltr.workflows.output_directory import RUN_RECORD, start_new_run
from cltr.workflows.source import ClickSource

RUN_FORMAT = 3
_DIGEST_KEY = "the data"
# Format 1 recorded these defaults as numbers. Later formats record None, which follows the size of the data.
_FORMAT_1_DEFAULTS = {"learner.learning_rate": 0.005, "learner.weight_decay": 0.1, "learner.averaging": 100}
# A resumed run may differ in these, since they do not change the model.
_IGNORED_KEYS = (
    "out",
    "overwrite",
    "resume",
    "data.path",
    "data.features",
    "data.cache",
    "trainer.enable_progress_bar",
)


def get_hyperparameters(config: TrainConfig) -> Node:
    """Return the dotted keys that can change the model, with their values."""
    values = flatten_node(serialize_values(config.values))
    return {key: value for key, value in values.items() if key not in _IGNORED_KEYS}


def start_or_resume(directory: Path, config: TrainConfig, source: ClickSource) -> None:
    """Start a run in `directory`, or check that its checkpoints come from the same `source` and `config`."""
    record, identity = directory / RUN_RECORD, get_hyperparameters(config) | {_DIGEST_KEY: _compute_digest(source)}
    if not (config.resume and record.exists()):
        start_new_run(directory, config, json.dumps({"format": RUN_FORMAT, "identity": identity}, indent=1))
        return
    try:
        stored = json.loads(record.read_text())
        if stored["format"] > RUN_FORMAT:
            raise InputError(f"{record} comes from a newer cltr. Upgrade cltr to resume it.")
        recorded = stored["identity"] if stored["format"] == RUN_FORMAT else _migrate_identity(stored, identity, source)
        # A key that only one of the two releases has is no change, but for the free-form groups.
        changed = [key for key, value in recorded.items() if identity.get(key, value) != value]
        changed += [key for key in identity.keys() ^ recorded.keys() if key.startswith(("scorer.", "trainer."))]
    except json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError:
        raise InputError(
            f"{record} is damaged, so the run cannot be resumed. Delete it, and pass overwrite=true."
        ) from None
    if changed:
        raise InputError(
            f"{directory} cannot be resumed: {', '.join(sorted(changed)[:4])} changed since it was started. "
            "Restore that, or start anew with another out=."
        )


def _migrate_identity(stored: Node, identity: Node, source: ClickSource) -> Node:
    """Return the identity in a record of format 1 or 2, in the keys of the current format."""
    groups = unflatten_node(stored["identity"])
    for group in ("data", "clicks", "logging", "examination", "learner"):
        groups[group] = resolve_target(SearchPath(), group, groups[group], default_option="")
    recorded = flatten_node(groups)
    if stored["format"] == 1:
        for key, default in _FORMAT_1_DEFAULTS.items():
            if recorded[key] == default and identity.get(key) is None:
                del recorded[key]
    # Those formats digest a float32 matrix that had lost its large integers, and a catalogue for each query.
    if source.candidates.remainders or source.candidates.catalogue is not None:
        del recorded[_DIGEST_KEY]
    return recorded


def _compute_digest(source: ClickSource) -> int:
    """A checksum of the arrays in the order of their fields, which stored records depend on."""
    candidates, digest = source.candidates, 0
    for container in (candidates, source.log):
        for field in fields(container):
            if isinstance(values := getattr(container, field.name), np.ndarray) and field.name != "input_order":
                digest = zlib.crc32(np.ascontiguousarray(values).data, digest)
    return zlib.crc32(repr((candidates.feature_names, candidates.categories)).encode(), digest)
