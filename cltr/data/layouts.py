"""Finding the training, validation and test files in a judged set's directory."""

import os
import re
from pathlib import Path

import polars as pl

from cltr.data.dataset import Split
from cltr.data.options import ReaderOptions
from cltr.errors import InputError

_SPLIT_NAMES = {
    Split.TRAIN: {"train", "training", "trainingset"},
    Split.VALIDATION: {"vali", "valid", "val", "validation", "validationset", "dev"},
    Split.TEST: {"test", "testset"},
}
_DATA_SUFFIXES = {"", ".txt", ".dat", ".svm", ".svmlight", ".libsvm", ".train", ".vali", ".valid", ".test"}
_FOLD_SPLITS = (Split.TRAIN, Split.TRAIN, Split.TRAIN, Split.VALIDATION, Split.TEST)


def find_files(path: Path, options: ReaderOptions) -> list[tuple[Path, Split]]:
    """Return the files at `path` and in `options.join`, each with its split, training files first."""
    files = _find_split_files(path, options)
    for other in options.join.split(os.pathsep) if options.join else []:
        joined = _find_split_files(Path(other).expanduser(), options)
        files += [(file, split) for file, split in joined if split == Split.TRAIN]
    return sorted(files, key=lambda file: file[1])


def find_sidecar(path: Path, *suffixes: str) -> Path | None:
    """Return the sibling `NAME.suffix` of `path`, in which LightGBM or XGBoost stores query sizes or positions."""
    names = (f"{stem}.{suffix}" for stem in (path.name, path.name.removesuffix(".gz")) for suffix in suffixes)
    return next(filter(Path.is_file, map(path.with_name, names)), None)


def read_sidecar(path: Path, description: str) -> pl.Series:
    """Return the non-negative integers in `path` as Int64. `description` names one of them in error messages."""
    tokens = pl.Series(path.read_text(encoding="utf-8-sig", errors="replace").split(), dtype=pl.String)
    numbers = tokens.str.replace(r"\.0*$", "").cast(pl.UInt32, strict=False).cast(pl.Int64)
    if numbers.has_nulls():
        index = numbers.is_null().arg_true()[0]
        raise InputError(f"{path}, row {index + 1}: {tokens[index]!r} is not {description}. Give one per line.")
    return numbers


def _find_split_files(path: Path, options: ReaderOptions) -> list[tuple[Path, Split]]:
    if path.is_file():
        return [(path, Split.TRAIN)]
    if not path.is_dir():
        raise InputError(f"{path} is not a file or directory. Check the path.")
    entries = {entry.name.lower().removesuffix(".gz"): entry for entry in sorted(path.iterdir(), reverse=True)}
    if fold := entries.get(f"fold{options.fold}"):
        return _match_split_names(fold, options)
    subsets = [entries[name] for number in range(1, 6) if (name := f"s{number}.txt") in entries]
    if len(subsets) == len(_FOLD_SPLITS) and options.fold <= len(subsets):
        return list(zip(subsets[options.fold - 1 :] + subsets[: options.fold - 1], _FOLD_SPLITS, strict=True))
    if options.fold != 1:
        raise InputError(f"{path} has no fold {options.fold}. data.fold needs Fold1 to Fold5, or S1.txt to S5.txt.")
    return _match_split_names(path, options)


def _match_split_names(directory: Path, options: ReaderOptions) -> list[tuple[Path, Split]]:
    file_of_split: dict[Split, Path] = {}
    for file in sorted(filter(Path.is_file, directory.iterdir())):
        name = file.name.lower().removesuffix(".gz")
        is_other_set = re.match(r"set\d\.", name) and not name.startswith(f"set{options.yahoo_set}.")
        if name.startswith(".") or is_other_set or Path(name).suffix not in _DATA_SUFFIXES:
            continue
        tokens = set(re.split(r"[^a-z]+", name))
        split = next((split for split, names in _SPLIT_NAMES.items() if tokens & names), None)
        # NAME and NAME.gz may both exist. NAME sorts first, and is used.
        first = file if split is None else file_of_split.setdefault(split, file)
        if file.name.removesuffix(".gz") != first.name.removesuffix(".gz"):
            raise InputError(f"{directory}: {first.name} and {file.name} are files of the same split. Move one.")
    if Split.TRAIN not in file_of_split:
        raise InputError(
            f"{directory} has no training file. Point data.path at one file, or at a directory with train.txt, "
            f"set{options.yahoo_set}.train.txt (see data.yahoo_set), Fold1, or S1.txt to S5.txt."
        )
    return [(file, split) for split, file in file_of_split.items()]
