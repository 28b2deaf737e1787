"""A JSON Lines cache of results, so that a long experiment can be interrupted, resumed and split over processes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any


class ResultCache:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = path.read_text().splitlines() if path.exists() else []
        self.results: dict[str, Any] = {entry["key"]: entry["result"] for entry in map(json.loads, lines)}

    def get_or_compute[Result](self, key: str, compute: Callable[[], Result]) -> Result:
        """Return the result stored under `key`, calling `compute` if there is none. Arrays are stored as lists."""
        if key not in self.results:
            line = json.dumps({"key": key, "result": compute()}, default=lambda array: array.tolist())
            with self.path.open("a") as stream:
                stream.write(line + "\n")
            self.results[key] = json.loads(line)["result"]
        return self.results[key]
