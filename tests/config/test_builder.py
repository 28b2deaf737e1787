"""Config groups build their classes, alike from the command line and from Python."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import cltr
from cltr.click_models.click_model import CascadeModel, DynamicBayesianNetwork
from cltr.config.builder import ConfigBuilder
from cltr.config.options import CONF_DIRECTORY, SearchPath
from cltr.config.schema import TrainConfig
from cltr.learners.svm import SvmLearner
from cltr.learners.weights import InversePropensityWeighting, LabelWeighting
from cltr.propensity.estimators import PowerLawExamination
from cltr.ranking.rank_weights import RankBiasedPrecision
from tests import commands

GROUPS = [path.name for path in CONF_DIRECTORY.iterdir() if any(path.glob("*.yaml"))]
OPTIONS = [(group, option) for group in sorted(GROUPS) for option in SearchPath().list_options(group)]
FIXTURES = Path(__file__).parents[1] / "fixtures"


def build_config(**options):
    return ConfigBuilder(SearchPath(), TrainConfig).build_config(SearchPath().compose_config("train", options, {}))


@pytest.fixture
def build_from_command_line(monkeypatch):
    def run_command(*arguments):
        configs = []
        monkeypatch.setattr("cltr.workflows.train.train", lambda config: configs.append(config) or Result())
        assert commands.cltr("train", *arguments, "out=unused") == 0
        return configs[0]

    return run_command


@dataclass
class Result:
    objective: float = 0.0


@pytest.mark.parametrize(("group", "option"), OPTIONS)
def test_the_command_line_and_python_compose_every_option_alike(group, option, build_from_command_line):
    assert build_from_command_line(f"{group}={option}") == build_config(**{group: option}, out="unused")


@pytest.mark.parametrize(("group", "option"), [pair for pair in OPTIONS if pair[0] not in ("experiment", "scorer")])
def test_an_option_file_repeats_the_defaults_of_its_class(group, option):
    node = SearchPath().load_option(group, option)
    defaults = build_config(**{group: {"_target_": node["_target_"]}}).values[group]
    # These are what tells the options of one learner class apart.
    distinguishing = {"name", "weights", "selection", "metric"}
    assert {key: value for key, value in node.items() if key not in distinguishing}.items() <= defaults.items()


def test_a_named_option_takes_its_arguments_from_its_siblings(build_from_command_line):
    overrides = ("learner/weights=ips", "learner.floor=0.2", "learner.metric=rbp", "learner.persistence=0.5")
    learner = build_from_command_line(*overrides).learner
    assert learner.weights == InversePropensityWeighting(min_propensity=0.2)
    assert learner.metric == RankBiasedPrecision(0.5)


def test_learner_model_swaps_the_class_and_keeps_the_weights(build_from_command_line):
    learner = build_from_command_line("learner=skyline", "learner.model=svm").learner
    assert (type(learner), learner.name, learner.weights) == (SvmLearner, "skyline", LabelWeighting())


def test_a_key_of_a_sibling_option_is_ignored_so_that_a_sweep_can_set_it(build_from_command_line):
    assert build_from_command_line("clicks=cascade", "clicks.rho=0.2").clicks == CascadeModel()
    assert build_from_command_line("clicks=dbn", "clicks.rho=0.2").clicks == DynamicBayesianNetwork(rho=0.2)


def test_python_accepts_a_built_component():
    examination = PowerLawExamination(eta=2.0)
    report = cltr.evaluate(None, examination=examination, target={"policy": "uniform"}, clicks={"sessions": 1000})
    assert report["examination"] == pytest.approx(np.arange(1.0, 11) ** -2)


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_a_stored_config_builds_the_components_that_it_named(version, build_from_command_line):
    stored = build_from_command_line("--config-dir", FIXTURES / version / "run", "--config-name", "config")
    expected = build_config(data="table", **{"data.path": "log.csv"})
    assert (stored.data, stored.clicks, stored.logging) == (expected.data, expected.clicks, expected.logging)
    assert (type(stored.learner), stored.learner.weights) == (type(expected.learner), expected.learner.weights)
    assert (stored.scorer["hidden"], stored.trainer) == ([2], {"max_epochs": 4})


def test_a_users_group_file_without_a_target_opens(tmp_path, build_from_command_line):
    for name, text in {"clicks/impatient": "kind: dbn\nrho: 0.9", "learner/clipped": "weights: ips"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / f"{name}.yaml").write_text(text)
    config = build_from_command_line("--config-dir", tmp_path, "clicks=impatient", "learner=clipped")
    assert config.clicks == DynamicBayesianNetwork(rho=0.9)
    assert config.learner.weights == InversePropensityWeighting(min_propensity=0.01)


def test_a_built_component_is_stored_by_its_keys(tmp_path, build_from_command_line):
    options = {"clicks": {"sessions": 600}, "trainer": {"max_epochs": np.int64(1)}, "out": tmp_path, "scorer": "linear"}
    learner = SvmLearner(c_grid=[1.0], weights=InversePropensityWeighting(min_propensity=0.3))
    cltr.train(examination=PowerLawExamination(eta=2.0), learner=learner, **options)
    with pytest.raises(cltr.InputError, match=r"examination\.eta changed"):
        cltr.train(examination=PowerLawExamination(eta=0.2), learner=learner, resume=True, **options)
    stored = build_from_command_line("--config-dir", tmp_path, "--config-name", "config")
    assert (stored.examination, stored.learner) == (PowerLawExamination(eta=2.0), learner)


def test_a_dict_override_sets_keys_of_a_group(build_from_command_line):
    assert build_from_command_line("clicks={kind:dbn,rho:0.2}").clicks == DynamicBayesianNetwork(rho=0.2)
