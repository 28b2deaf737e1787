"""The commands and snippets in the docs, run on small files with the names that they use."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import cltr as api
from tests.commands import SMALL, cltr

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICK = {
    "train": ["clicks.sessions=1500", "data.demo_queries=60", "trainer.max_epochs=1", "evaluation.folds=2"],
    "simulate": ["clicks.sessions=1500"],
    "evaluate": ["evaluation.folds=2"],
}
# These need several processes or machines, and have tests of their own. Here their settings are only composed.
ONLY_COMPOSED = ("num_nodes", "devices", "launcher", " -m ")


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("docs"), np.random.default_rng(0)
    assert cltr("simulate", *SMALL, "clicks.sessions=800", f"out={directory}/simulated") == 0
    clicks, features = (pl.read_parquet(directory / "simulated" / f"{name}.parquet") for name in ("clicks", "features"))
    features = features.drop("label", "logging_score").with_columns(new_score=rng.random(len(features)))
    log = clicks.join(features, on=["query", "item"])
    (directory / "thuir-clicks").mkdir()
    for name, table in {"clicks.csv": log, "thuir-clicks/clicks.csv": clicks, "candidates.csv": features}.items():
        table.write_csv(directory / name)
    log.rename({"session": "srch_id", "item": "prop_id"}).write_parquet(directory / "hotels.parquet")

    products = pl.DataFrame({"item": [f"p{number}" for number in range(8)], "price": rng.random(8)})
    products.write_parquet(directory / "products.parquet")
    products.write_csv(directory / "item_context.csv")
    single_rows = {
        "item": rng.choice(products["item"], 600),
        "position": rng.integers(3, size=600),
        "click": rng.random(600) < 0.3,
    }
    pl.DataFrame(single_rows).write_csv(directory / "bts.csv")
    records = []
    for request in range(200):
        hits = rng.permutation(products["item"]).tolist()
        records.append({"query_id": f"q{request}", "user_query": "shoes", "query_response_hit_ids": hits})
        records.append(
            {
                "query_id": f"q{request}",
                "action_name": "click",
                "event_attributes": {"object": {"object_id": hits[rng.integers(3)]}},
            }
        )
    (directory / "ubi_export").mkdir()
    (directory / "ubi_export" / "all.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))

    judged = [f"{name}/S{part}.txt" for name in ("MQ2007", "MQ2008") for part in range(1, 6)]
    judged += [f"ltrc/set{number}.{part}.txt" for number in (1, 2) for part in ("train", "valid", "test")]
    for number, name in enumerate([*judged, "train.txt", "test.txt"]):
        (directory / name).parent.mkdir(exist_ok=True)
        rows = enumerate(rng.random((120, 2)))
        (directory / name).write_text(
            "".join(f"{4 * (x > 0.6)} qid:{100 * number + row // 10} 1:{x:.3f} 2:{y:.3f}\n" for row, (x, y) in rows)
        )
    api.train(directory / "clicks.csv", out=directory / "runs" / "shop", trainer={"max_epochs": 1})
    api.train(
        directory / "train.txt",
        data="svmlight",
        out=directory / "runs" / "mq",
        clicks={"sessions": 1000},
        trainer={"max_epochs": 1},
    )
    return directory


@pytest.fixture
def working_directory(files, tmp_path, monkeypatch):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "cltr " in "".join(find_code_blocks(page, "sh"))], ids=lambda page: page.name
)
def test_the_commands_run(page, working_directory):
    lines = re.findall(r"^(?:\w+=\S+ )*(?:\.venv/bin/)?cltr (.*)", "".join(find_code_blocks(page, "sh")), re.MULTILINE)
    assert lines
    for line in lines:
        command, *arguments = shlex.split(line, comments=True)
        arguments += QUICK.get(command, []) + ["overwrite=true"] * ("resume" not in line)
        if any(word in f" {line}" for word in ONLY_COMPOSED):
            arguments = [re.sub(",.*", "", argument) for argument in arguments if argument != "-m"] + ["--cfg", "job"]
        if "opensearch" in line:
            # That engine runs no network.
            api.train("clicks.csv", scorer="linear", out="runs/shop", overwrite=True, trainer={"max_epochs": 1})
        assert cltr(command, *arguments) == 0, line


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_the_snippets_run(page, working_directory):
    candidates = pl.read_csv("candidates.csv")
    names = {
        "clicks": pl.read_csv("clicks.csv"),
        "candidates": candidates,
        "features": candidates.select("query", "item", extra=pl.lit(1.0)),
    }
    for block in find_code_blocks(page, "python"):
        if "InferenceSession" in block:
            assert cltr("export", "model=runs/shop/model", "out=ranker.onnx") == 0
        if "MyScorer" in block:
            names["MyScorer"] = lambda: torch.nn.Linear(11, 1)
            api.train(
                "clicks.csv", scorer=names["MyScorer"](), out="runs/shop", overwrite=True, trainer={"max_epochs": 1}
            )
            Path("ranker.onnx").unlink()
        exec(block, names)
    assert names.keys() & {"ranker", "PowerIips"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
