"""The package's layering, as docs/architecture.md describes it."""

import ast
from collections import Counter
from pathlib import Path

import cltr

PACKAGE = Path(cltr.__file__).parent
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
LAYERS = [
    "errors jit threads signatures",
    "arguments files",
    "data",
    "ranking policies",
    "click_models",
    "evaluation propensity export",
    "learners report",
    "config",
    "workflows",
    "api cli",
    "__init__ __main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def find_imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_to_lower_layers():
    for path, tree in TREES.items():
        importer = Path(path.parts[0]).stem
        for imported in {parts[1] for parts in find_imports(tree) if parts[0] == "cltr"} - {importer}:
            assert LEVELS[imported] < LEVELS[importer], f"{path} imports {imported}"


def test_no_private_name_of_another_library_is_imported():
    for path, tree in TREES.items():
        for parts in find_imports(tree):
            assert parts[0] == "__future__" or not any(part.startswith("_") for part in parts), f"{path}: {parts}"


def test_no_two_public_classes_share_a_name():
    names = Counter(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
