import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.commands import BRIEF, SMALL, cltr, report_of, start, weights_of


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    assert cltr("train", *SMALL, f"out={out}") == 0
    return out


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    out = tmp_path_factory.mktemp("tables")
    assert cltr("simulate", *SMALL, f"out={out}") == 0
    return out


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_run_writes_its_report_model_and_curves(trained):
    report = report_of(trained)
    assert report["data"]["sessions"] == 3000 and report["data"]["queries"] == 120
    assert report["examination"] == pytest.approx(1 / np.arange(1, 11), rel=0.3)
    assert report["test"]["ndcg@10"] > report["production"]["ndcg@10"]
    assert report["estimates"]["default"]["low"] < report["truth"]["value"] < report["estimates"]["default"]["high"]
    assert report["verdict"] == "better"
    assert {"config.yaml", "report.html", "model", "checkpoints"} <= {path.name for path in trained.iterdir()}

    events = EventAccumulator(str(trained / "tensorboard")).Reload()
    for tag in ("train/loss", "val/ips_dcg", "val/ed_dr_dcg", "val/ess", "val/true_ips_dcg", "val/true_ed_dr_dcg"):
        assert [event.value for event in events.Scalars(tag)] == pytest.approx(report["training"]["curves"][tag])
    assert [event.value for event in events.Scalars("examination/estimate")] == pytest.approx(report["examination"])


def test_the_saved_config_repeats_the_run_and_another_seed_does_not(trained):
    assert cltr("train", "--config-dir", trained, "--config-name", "config", "out=again") == 0
    assert cltr("train", *SMALL, *BRIEF, "seed=1", "out=other") == 0
    assert np.array_equal(weights_of("again"), weights_of(trained))
    assert not np.array_equal(weights_of("other"), weights_of(trained))


def test_earlier_results_are_replaced_only_when_asked(capsys):
    assert cltr("bias", *SMALL, "out=run") == 0
    before = report_of("run")
    assert cltr("bias", *SMALL, "seed=1", "out=run") == 2
    assert "overwrite=true" in capsys.readouterr().err and report_of("run") == before
    assert cltr("bias", *SMALL, "seed=1", "out=run", "overwrite=true") == 0
    assert report_of("run") != before


def test_a_log_without_a_session_column_trains_a_model():
    # Each row is a session, and a query has fewer logged items than the page has positions.
    rng, row_count = np.random.default_rng(0), 600
    position, quality = rng.integers(1, 9, row_count), rng.random(row_count)
    columns = {"query": np.arange(row_count) // 2, "item": np.arange(row_count), "position": position, "f1": quality}
    pl.DataFrame(columns | {"click": rng.random(row_count) < quality / position**0.5}).write_csv("rows.csv")
    assert cltr("train", "data=table", "data.path=rows.csv", *BRIEF, "out=run") == 0
    assert np.isfinite(weights_of("run")).all()


@pytest.mark.parametrize(
    "name", ["date=2024-01-01/part", "log (1)", "données", "2024_01", "a,b", "${x}", "it's", "null", "a\\${b}\\"]
)
def test_paths_are_taken_as_typed(name, tables):
    Path(name).mkdir(parents=True)
    pl.read_parquet(tables / "clicks.parquet").rename({"click": name}).write_csv(f"{name}/{Path(name).name}.csv")
    arguments = (f"data.path={name}/{Path(name).name}.csv", f"data.columns.click={name}", "target.policy=uniform")
    assert (
        cltr(
            "evaluate",
            "data=table",
            *arguments,
            "evaluation.estimators=[iips]",
            "evaluation.folds=2",
            f"out={name}/{name}",
        )
        == 0
    )
    assert report_of(f"{name}/{name}")["data"]["sessions"] == 3000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train data=letor data.path=nowhere", "nowhere"),
        ("train data=svmlight data.path=bad.txt", "line 2"),
        ("train data=table data.path=silent.csv", "no click"),
        ("train clicks.sesions=5", "Did you mean clicks.sessions?"),
        ("train sessions=5", "Did you mean clicks.sessions?"),
        ("train learner=niave", "Did you mean naive?"),
        ("train learner.weights=shrnk", "Did you mean shrunk?"),
        ("train trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("train seed=many", "seed"),
        ("train seed=0,1", "-m"),
        ("train clicks.noise=2", "between 0 and 1"),
        ("train clicks.csv", "data.path=clicks.csv"),
        ("train data.path=silent.csv", "data=table"),
        ("train resume=true", "out="),
        ("train scorer=custom", "scorer._target_"),
        ("train scorer=custom scorer._target_=no.Such", "cannot be imported"),
        ("train examination=file", "examination.path"),
        ("trian", "Did you mean train?"),
        ("evaluate", "Name one target"),
        ("evaluate target.model=nowhere", "nowhere"),
        ("evaluate target.policy=uniform evaluation.estimators=[eddr]", "Did you mean ed_dr?"),
        ("score model=nowhere data.path=silent.csv", "nowhere"),
        ("train learner.floor=high", "learner.floor is not valid"),
        ("train learner=trees learner.leaves=1", "at least 2"),
        ("train target.temprature=2", "Did you mean target.temperature?"),
        ("bias learner=naive", "no key learner"),
    ],
)
def test_invalid_input_gives_one_line_and_status_2(arguments, message, capsys):
    Path("bad.txt").write_text("1 qid:1 1:0.5\n0 qid:1 1:oops\n")
    Path("silent.csv").write_text("session,item,position,click,x\n1,a,1,0,0.5\n1,b,2,0,0.1\n")
    assert cltr(*arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("runs").exists()


def test_a_sweep_gives_each_job_a_directory_also_in_parallel():
    sweep = ("-m", *SMALL, "clicks.eta=0.5,2")
    assert cltr("bias", *sweep, "out=serial") == 0
    assert [report_of(f"serial/{job}")["examination"][1] for job in (0, 1)] == pytest.approx([0.71, 0.25], abs=0.06)
    process = start("bias", *sweep, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "out=parallel")
    assert process.communicate()[1] == "" and process.returncode == 0
    for job in (0, 1):
        assert report_of(f"parallel/{job}")["examination"] == pytest.approx(
            report_of(f"serial/{job}")["examination"], rel=1e-3
        )


def test_from_tables_to_bias_training_a_verdict_and_scores(tables, capsys):
    data = ("data=table", f"data.path={tables}")
    assert cltr("bias", *data, "out=bias") == 0
    assert cltr("train", *data, *BRIEF, "examination=file", "examination.path=bias/examination.json", "out=run") == 0
    assert report_of("run")["examination"] == pytest.approx(report_of("bias")["examination"])

    assert cltr("evaluate", *data, "target.model=run/model", "out=eval") == 0
    evaluation, training = report_of("eval"), report_of("run")
    assert evaluation["evaluation"]["sessions"] == training["split"]["test"]
    assert evaluation["estimates"]["iips"]["value"] == pytest.approx(training["estimates"]["iips"]["value"])
    assert "trained or selected this model" in capsys.readouterr().out

    assert cltr("score", "model=run/model", "data=table", f"data.path={tables}/features.parquet", "out=scores.csv") == 0
    scored = pl.read_parquet(tables / "features.parquet").with_columns(new=pl.read_csv("scores.csv")["score"])
    scored.write_parquet("scored.parquet")
    by_column = (f"data.path={tables}/clicks.parquet", "data.features=scored.parquet", "target.column=new")
    assert cltr("evaluate", "data=table", *by_column, "out=column") == 0
    assert report_of("column")["evaluation"]["sessions"] == 3000


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        ("--help", "torch hydra numpy"),
        ("train --help", "torch"),
        ("score", "torch lightgbm pandas"),
        ("evaluate", "lightning torch"),
    ],
)
def test_commands_load_only_what_they_need(arguments, absent, trained, tables):
    extra = {
        "score": [f"model={trained}/model", f"data.path={tables}/features.parquet"],
        "evaluate": [*SMALL, f"target.model={trained}/model"],
    }
    command = [sys.executable, "-X", "importtime", "-m", "cltr", *arguments.split(), *extra.get(arguments, [])]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert not {line.split("|")[-1].strip() for line in imports} & set(absent.split())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("cltr ev", {"evaluate"}),
        ("cltr train learner=svm", {"learner=svm_prop_dcg", "learner=svm_prop_rank"}),
        ("cltr train learner=trees learner.le", {"learner.leaves="}),
        ("cltr bias cut", {"cutoff="}),
    ],
)
def test_tab_completion_offers_commands_options_and_keys(line, expected, monkeypatch, capsys):
    monkeypatch.setenv("COMP_LINE", line)
    assert cltr("-sc", "query=bash") == 0
    assert set(capsys.readouterr().out.split()) == expected


def test_the_completion_script_registers_the_cltr_command(capsys):
    assert cltr("-sc", "install=bash") == 0
    assert capsys.readouterr().out.split()[-2:] == ["hydra_bash_completion", "cltr"]


def test_the_optuna_sweeper_maximises_the_validation_objective():
    sweeper = ("hydra/sweeper=optuna", "hydra.sweeper.direction=maximize", "hydra.sweeper.n_trials=2")
    search = ("learner=prop_dcg", "learner.learning_rate=interval(0.0001,0.02)", "hydra.sweeper.n_jobs=1")
    process = start("train", "-m", *SMALL, *BRIEF, *sweeper, *search, "out=sweep")
    assert process.wait() == 0, process.communicate()[1]
    objectives = [max(report_of(f"sweep/{job}")["training"]["curves"]["val/ips_dcg"]) for job in (0, 1)]
    assert objectives[0] != objectives[1]
    best = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    assert best["best_value"] == pytest.approx(max(objectives))
