"""The peers on a trial's clicks or labels, tuned on the same validation sessions as cltr."""

import numpy as np

from cltr.click_models.simulator import compute_gains
from cltr.data import ragged
from cltr.data.dataset import Split
from cltr.ranking.metrics import compute_ndcg
from scripts.peers import GRIDS, TRAINERS, GroupedRows, Scorer, select_best_scorer, train_lightgbm
from scripts.trial import RankingResult, Trial

MAX_TREES = 400


def train_peer_on_clicks(
    trial: Trial, peer: str, *, use_positions: bool = True, setting_index: int | None = None
) -> RankingResult:
    """Train `peer` on the training sessions, selecting its setting and tree count by validation IPS DCG.

    Args:
        trial: Provides the sessions and the test labels.
        peer: A key of `TRAINERS`.
        use_positions: Whether LightGBM fits its position-bias term.
        setting_index: The only setting of `GRIDS[peer]` to try. None tries all.
    """
    config, data = trial.prepare_training({})
    features, log = data.candidates.features, data.training.indexed_log.log
    validation = config.learner.create_validation(data)
    # A session without a click has no pair, and would only cost time.
    log = log.select_sessions(ragged.sum_segments(log.clicks, log.offsets) > 0)
    positions = log.positions.astype(np.int32) if use_positions else None
    impressions = GroupedRows(features[log.rows], log.clicks, np.diff(log.offsets), positions)
    validation_features = features[data.validation_rows]

    def validate_scorer(scorer: Scorer) -> float:
        return data.compute_validation_metrics(validation, scorer(validation_features))["val/ips_dcg"]

    grid = GRIDS[peer] if setting_index is None else [GRIDS[peer][setting_index]]
    scorer, best_index = select_best_scorer(TRAINERS[peer](impressions, grid, MAX_TREES), validate_scorer)
    result = trial.evaluate_scorer(lambda rows: scorer(features[rows]).astype(np.float64))
    return result | {"setting": best_index if setting_index is None else setting_index}


def train_peer_on_labels(trial: Trial) -> RankingResult:
    """Train LightGBM on the training labels, selecting its setting and tree count by validation nDCG@10."""
    features, gains = trial.source.candidates.features, compute_gains(trial.source.dataset, graded=False)
    training_rows, training_offsets = trial.select_split(Split.TRAIN)
    validation_rows, validation_offsets = trial.select_split(Split.VALIDATION)

    def validate_scorer(scorer: Scorer) -> float:
        return np.nanmean(compute_ndcg(scorer(features[validation_rows]), gains[validation_rows], validation_offsets))

    labelled_rows = GroupedRows(features[training_rows], gains[training_rows], np.diff(training_offsets), None)
    scorer, _ = select_best_scorer(train_lightgbm(labelled_rows, GRIDS["lightgbm"], MAX_TREES), validate_scorer)
    return trial.evaluate_scorer(lambda rows: scorer(features[rows]))
