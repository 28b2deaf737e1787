"""The two-tower click model, examination × relevance, and the learner whose ranker is its relevance tower."""

import copy
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from torch import Tensor, nn
from torch.nn import functional

from cltr.click_models.counts import ClickCounts
from cltr.click_models.parameters import ClickParameters, ExaminationParameters
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.learners.batches import QueryBatch, QueryBatches, SessionBatch
from cltr.learners.data_module import ClickDataModule
from cltr.learners.examination import ExaminationInputs, ExaminationTower, create_session_data
from cltr.learners.learner import FitResult
from cltr.learners.module import RankerModule, get_mlp_arguments, restore_scorer
from cltr.learners.network_learner import NetworkLearner, create_fit_result
from cltr.learners.schedule import TrainingSchedule
from cltr.learners.targets import (
    compute_click_targets,
    compute_mixture_log_likelihood,
    compute_poisson_log_likelihood,
    compute_row_weights,
)
from cltr.learners.trainer_factory import TrainerFactory

# The examination tower trains on at most about this many impressions, which trades its precision for epoch time. The
# other sessions enter as targets.
MAX_JOINT_IMPRESSIONS = 200_000
# The prior's precision, in units of the sessions' Fisher information. The GLM has an effect for each item, whereas the
# towers have two classes of item: with graded relevance, the likelihood alone biases the curve by 10%.
_PRIOR_PRECISION = 10.0
_MAX_CLICK_PROBABILITY = 0.999
_SOFTPLUS_AT_ZERO = math.log(2)


class TwoTowerClickModel(RankerModule):
    """P(click) = examination(position, items above) · attraction, trained by maximum likelihood.

    With `trust_bias`, an item is relevant or not in all its sessions, the relevance tower gives the probability, and
    attraction is β_k + α_k · relevant. Without it, the tower gives the mean outcome of one examination, under a Poisson
    likelihood that also suits rewards.

    Batches with `sessions` train both towers. Batches with only `targets` hold the clicks collapsed under a fixed
    examination, so they train only relevance, at a cost that does not grow with the number of sessions. If a batch has
    both, its `targets` stand for further sessions.

    Args:
        relevance: Maps [rows, width] features to [rows] or [rows, members]. It never sees a position.
        examination: Maps `ExaminationInputs` to [sessions, slots] log probabilities. An integer stands for the
            `ExaminationTower` of that depth.
        mean_relevance: The prediction for a score of 0, near which an untrained tower starts.
        trust_bias: [2, positions] α and β.
        options: Those of `RankerModule`.

    A checkpoint stores the parameters of both towers. Pass a tower of your own class to `load_from_checkpoint` again.
    """

    click_rates: Tensor | None  # [2, positions] the attraction of an irrelevant and of a relevant item

    def __init__(
        self,
        relevance: nn.Module | list[Any],
        examination: nn.Module | int,
        *,
        mean_relevance: float = 0.3,
        trust_bias: list[list[float]] | None = None,
        **options: float,
    ) -> None:
        super().__init__(**options)
        self.relevance, self.mean_relevance = restore_scorer(relevance), mean_relevance
        self.examination = ExaminationTower(examination) if isinstance(examination, int) else examination
        click_rates = None if trust_bias is None else torch.tensor(trust_bias).flip(0).cumsum(0)
        self.register_buffer("click_rates", click_rates, persistent=False)
        depth = len(self.examination.log_theta) if type(self.examination) is ExaminationTower else None
        relevance_arguments = get_mlp_arguments(self.relevance)
        self._save_arguments(
            relevance=relevance_arguments, examination=depth, mean_relevance=mean_relevance, trust_bias=trust_bias
        )

    @staticmethod
    def from_data(
        data: ClickDataModule, relevance: nn.Module, examination: nn.Module | None = None, **options: float
    ) -> TwoTowerClickModel:
        """Return a model with the trust bias fitted in `data`, and by default its Fisher solution as examination."""
        bias, is_exposed = data.prior.trust_bias, data.training.compute_exposure() > 0
        return TwoTowerClickModel(
            relevance,
            ExaminationTower.from_statistics(data.training) if examination is None else examination,
            mean_relevance=float(data.prior.relevance[is_exposed].mean()),
            trust_bias=None if bias is None else [bias.alpha.tolist(), bias.beta.tolist()],
            **options,
        )

    def get_scorer(self) -> nn.Module:
        return self.relevance

    def predict_relevance(self, scores: Tensor) -> Tensor:
        """Map scores to probabilities of relevance, or without `trust_bias` to mean outcomes of one examination."""
        if self.click_rates is None:
            return functional.softplus(scores) * (self.mean_relevance / _SOFTPLUS_AT_ZERO)
        return torch.sigmoid(self._compute_logits(scores))

    def predict_prior(self, data: ClickDataModule, rows: Array) -> ClickParameters:
        """Return `data.prior` with this model's relevance for `rows`, and NaN for the other rows."""
        relevance = np.full(data.candidates.row_count, np.nan)
        relevance[rows] = self.predict_relevance(torch.from_numpy(self.eval().score_rows(data.features, rows))).numpy()
        return replace(data.prior, relevance=relevance)

    def compute_log_likelihoods(self, scores: Tensor, targets: Tensor) -> Tensor:
        if self.click_rates is not None:
            return compute_mixture_log_likelihood(self._compute_logits(scores), targets)
        exposure, outcomes = targets.unbind(1)
        rates, outcomes = functional.softplus(scores) + 1e-9, self._rescale_outcomes(outcomes)
        return compute_row_weights(exposure) * compute_poisson_log_likelihood(rates, exposure, outcomes)

    def compute_loss(self, scores: Tensor, batch: QueryBatch) -> Tensor:
        targets, examination_term = batch.targets, scores.new_zeros(())
        if batch.sessions is not None:
            log_examination = self.predict_log_examination(batch, scores)
            targets, examination_term = self._collapse_sessions(batch, log_examination)
            examination_term = examination_term + self._compute_log_prior(batch.sessions, log_examination)
        if targets is None:
            raise ValueError("the batch has no clicks; pass sessions= or targets= to QueryBatches")
        relevance_term = self.compute_log_likelihoods(scores, targets).sum() / len(scores)
        return -(relevance_term + examination_term) / batch.epoch_row_count

    def predict_log_examination(self, batch: QueryBatch, scores: Tensor) -> Tensor:
        """Return [sessions, slots] log probabilities for `batch.sessions`, given [members, rows] `scores`."""
        sessions, features = batch.sessions, batch.features
        assert sessions is not None and features is not None
        attraction = sessions.attraction
        if attraction is None:
            attraction = self.predict_relevance(scores.mean(0))[sessions.items]
        mask, features = sessions.counts > 0, features.to(scores.dtype)
        output = self.examination(ExaminationInputs(sessions.positions, attraction, mask, sessions.items, features))
        if output.shape != mask.shape:
            raise InputError(
                f"The examination tower returned shape {tuple(output.shape)} for positions of shape "
                f"{tuple(mask.shape)}. Return one log probability for each position."
            )
        offsets = sessions.log_examination_offsets
        return torch.where(mask, output.to(scores.dtype) + (0.0 if offsets is None else offsets), 0.0)

    @torch.no_grad()
    def compute_mean_examination(self, batches: QueryBatches, depth: int) -> Array:
        """Return the [depth] mean examination at each position of the sessions in `batches`; 0 where none is shown."""
        totals, counts = np.zeros((2, depth))
        for batch in batches:
            assert batch.sessions is not None and batch.features is not None
            examination = self.predict_log_examination(batch, self(batch.features)[None]).exp()
            positions = batch.sessions.positions.flatten()
            totals += np.bincount(positions, (examination * batch.sessions.counts).flatten(), depth)
            counts += np.bincount(positions, batch.sessions.counts.flatten(), depth)
        return totals / np.maximum(counts, 1e-12)

    def _collapse_sessions(self, batch: QueryBatch, log_examination: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's targets, and the sum of the log-likelihood's terms that lack the relevance tower."""
        sessions, other_targets = batch.sessions, 0.0 if batch.targets is None else batch.targets
        assert sessions is not None
        examination, outcomes = log_examination.exp(), sessions.outcomes

        def sum_by_row(values: Tensor) -> Tensor:
            return values.new_zeros(len(batch.rows)).index_add(0, sessions.items.flatten(), values.flatten())

        if self.click_rates is None:
            targets = torch.stack([sum_by_row(examination * sessions.counts), sum_by_row(outcomes)], 1) + other_targets
            outcome_terms = sum_by_row(self._rescale_outcomes(outcomes) * log_examination)
            return targets, (compute_row_weights(targets[:, 0]) * outcome_terms).sum()
        non_clicks = sessions.counts - outcomes
        irrelevant, relevant = (
            sum_by_row(
                outcomes * (log_examination + rates.log())
                + non_clicks * torch.log1p(-(examination * rates).clamp(max=_MAX_CLICK_PROBABILITY))
            )
            for rates in (torch.take(by_position, sessions.positions) for by_position in self.click_rates)
        )
        log_ratios = relevant - irrelevant + other_targets
        return log_ratios, (irrelevant + log_ratios.relu()).sum()

    def _compute_log_prior(self, sessions: SessionBatch, log_examination: Tensor) -> Tensor | float:
        if (mean := sessions.prior_log_examination) is None or sessions.attraction is None:
            return 0.0
        information = sessions.counts * sessions.attraction * mean.exp()
        return -_PRIOR_PRECISION / 2 * (information * (log_examination - mean).square()).sum()

    def _compute_logits(self, scores: Tensor) -> Tensor:
        return scores + math.log(self.mean_relevance / (1 - self.mean_relevance))

    def _rescale_outcomes(self, outcomes: Tensor) -> Tensor:
        """Convert to the unit of softplus(score), so that the loss does not depend on the unit of a reward."""
        return outcomes * (_SOFTPLUS_AT_ZERO / self.mean_relevance)


@dataclass(kw_only=True)
class TwoTowerLearner(NetworkLearner):
    """Trains both towers on the sessions. Propensities that the `examination` group fixes stay fixed."""

    # A module, or `_target_` and its arguments. By default an `ExaminationTower` that starts at the Fisher solution.
    examination_tower: dict[str, Any] = field(default_factory=dict)

    def fit(self, data: ClickDataModule, trainer_factory: TrainerFactory) -> FitResult:
        schedule, seed = self.create_schedule(data), trainer_factory.seed
        scorer = trainer_factory.create_scorer(data.preprocessor.width)
        with trainer_factory.fork_rng():
            tower = self._create_examination_tower()
        model = TwoTowerClickModel.from_data(data, scorer, tower, **self.get_optimizer_arguments(schedule))
        if tower is None and data.glm.fixed_examination is not None:
            _freeze_examination(self, model, data, schedule, seed)
        else:
            is_shown = np.bincount(data.training.counts.rows, minlength=data.candidates.row_count) > 0
            log, targets = _split_sessions(data, seed)
            sessions = create_session_data(data.training, log, model.examination)
            data.training_batches = self.create_batches(
                data, is_shown, schedule, seed, sessions=sessions, targets=targets
            )
        data.validation_batches = data.add_network_inputs(self.create_validation(data))
        stage = self.create_stage("head", schedule, len(data.training_batches), is_final=True)
        trainer_factory.fit_module(model, data, stage)
        result = create_fit_result(model, data, stage.history)
        if tower is None:
            return result
        curve = model.cpu().eval().compute_mean_examination(data.training_batches, len(data.position_weights))
        return replace(result, examination=ExaminationParameters(curve))

    def _create_examination_tower(self) -> nn.Module | None:
        tower: Any = self.examination_tower
        if isinstance(tower, nn.Module):
            return copy.deepcopy(tower)
        if not tower:
            return None
        try:
            tower = instantiate(tower, _convert_="all") if isinstance(tower, dict) else tower
        except InstantiationException as error:
            cause = str(error.__cause__ or error).splitlines()[0]
            raise InputError(f"learner.examination_tower cannot be built: {cause}") from None
        if not isinstance(tower, nn.Module):
            raise InputError("learner.examination_tower takes a torch.nn.Module, or the _target_ of one.")
        return tower


def fit_relevance_tower(
    learner: NetworkLearner,
    scorer: nn.Module,
    data: ClickDataModule,
    schedule: TrainingSchedule,
    trainer_factory: TrainerFactory,
) -> TwoTowerClickModel:
    """Train `scorer` in place as the first stage of `learner`, with examination fixed at the Fisher solution."""
    model = TwoTowerClickModel.from_data(data, scorer, None, **learner.get_optimizer_arguments(schedule))
    _freeze_examination(learner, model, data, schedule, trainer_factory.seed)
    stage = learner.create_stage("head", schedule, len(data.training_batches), is_final=False)
    trainer_factory.fit_module(model, data, stage)
    return model


def _freeze_examination(
    learner: NetworkLearner, model: TwoTowerClickModel, data: ClickDataModule, schedule: TrainingSchedule, seed: int
) -> None:
    """Freeze the tower, and give `data` training batches with the clicks collapsed under it."""
    model.examination.requires_grad_(False)
    is_exposed = data.training.compute_exposure() > 0
    targets = compute_click_targets(data.training, data.prior.trust_bias)
    data.training_batches = learner.create_batches(data, is_exposed, schedule, seed, targets=targets)


def _split_sessions(data: ClickDataModule, seed: int) -> tuple[ClickLog, Tensor | None]:
    """Return a sample of the training sessions, and the targets of the others under the GLM's examination."""
    statistics, log = data.training, data.training.indexed_log.log
    is_sampled = np.random.default_rng(seed).random(log.session_count) * len(log.rows) < MAX_JOINT_IMPRESSIONS
    if is_sampled.all() or not is_sampled.any():
        return log, None
    continuation = statistics.parameters.continuation_probability
    counts = ClickCounts.from_log(log.select_sessions(~is_sampled), data.candidates.row_count, continuation)
    targets = compute_click_targets(replace(statistics, counts=counts), data.prior.trust_bias)
    return log.select_sessions(is_sampled), targets
