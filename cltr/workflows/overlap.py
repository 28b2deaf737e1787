"""Excluding the sessions that trained or selected a model from its evaluation.

Clicks decide whether a key (id, list or time) identifies sessions. The key alone then decides which sessions are
removed, since a removal that depends on a session's clicks would bias the estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.dataset import Split
from cltr.data.fingerprints import (
    compute_membership,
    compute_variant_fingerprints,
    count_shared_ids,
    find_seen_sessions,
    has_sequential_ids,
)
from cltr.data.ragged import Array
from cltr.data.session_matching import SessionMatcher, estimate_baseline_agreement, exceeds_baseline
from cltr.data.session_sample import SessionSample, build_session_sample, select_complete_queries
from cltr.errors import InputError
from cltr.ranking.ranker import Ranker
from cltr.workflows.source import ClickSource

MAX_STORED_SESSIONS = 1 << 16
MAX_COMPARED_IMPRESSIONS = 1 << 22
_MIN_UNIQUE_LIST_SHARE = 0.98  # if lists repeat more often, removing them would distort the logging policy


@dataclass(frozen=True, eq=False)
class HeldOutSessions:
    log: ClickLog
    notes: Sequence[str] = ()
    unresolved_overlap: str | None = None  # the cause and the remedy, where overlap is likely and cannot be removed


def record_seen_sessions(ranker: Ranker, source: ClickSource, splits: Array) -> None:
    """Store in `ranker` what identifies the sessions that trained or selected it.

    Args:
        ranker: The trained model.
        source: Its data.
        splits: [sessions] the `Split` of each session of `source.log`.
    """
    log = source.log
    if log.fingerprints is not None:
        # Only per-session columns are selected: a copy of the impressions would raise the run's peak memory.
        seen = np.flatnonzero(splits != Split.TEST)
        ranker.seen_sessions = log.fingerprints[seen]
        max_sessions = min(MAX_STORED_SESSIONS, MAX_COMPARED_IMPRESSIONS * log.session_count // len(log.rows))
        times = None if log.times is None else log.times[seen]
        stored = log.select_sessions(seen[select_complete_queries(log.queries[seen], times, max_sessions)])
        ranker.session_sample = _build_sample(source.candidates, stored, ranker)


def select_held_out_sessions(source: ClickSource, ranker: Ranker) -> HeldOutSessions:
    """The sessions of `source` that neither trained nor selected `ranker`, which would look too good on those."""
    log, parts, name = source.log, source.dataset.splits, source.dataset.ingestion_report.source
    if parts is not None:
        test_log = log.select_sessions(parts[log.queries] == Split.TEST)
        return HeldOutSessions(test_log, ["Only the sessions of the test queries were used."])
    if ranker.seen_sessions is None or log.fingerprints is None:
        return HeldOutSessions(log)

    # A removal can expose another overlap, as when a change to daylight saving time gives two time shifts.
    while True:
        compared = log.sample_sessions(MAX_COMPARED_IMPRESSIONS)
        sample = _build_sample(source.candidates, compared, ranker)
        matcher = None if ranker.session_sample is None else SessionMatcher(ranker.session_sample, sample)
        seen = _match_fingerprints(log, ranker.seen_sessions, sample, is_only_evidence=matcher is None)
        if matcher is not None and not seen.any():
            seen = _match_keys(log, ranker.seen_sessions, matcher)
        elif not seen.any() and _shares_original_ids(source.candidates, log, ranker.seen_sessions, sample):
            seen = _match_ids(log, ranker.seen_sessions)
        if seen.all():
            raise InputError(f"Every session of {name} trained or selected this model. Give a newer log.")
        if not seen.any():
            break
        log = log.select_sessions(~seen)

    notes = []
    if removed_count := source.log.session_count - log.session_count:
        notes.append(f"{removed_count:,} sessions trained or selected this model, and were left out.")
    if matcher is not None and (_find_list_identities(matcher) or matcher.is_underdispersed(compared.queries)):
        return HeldOutSessions(
            log,
            notes,
            f"The clicks in {name} repeat those that trained or selected this model too closely for new sessions, "
            "and neither ids nor times identify the repeated sessions. "
            "Export only later sessions, or keep the session ids or times of the training log.",
        )
    assert log.fingerprints is not None
    if shared_count := count_shared_ids(log.fingerprints, ranker.seen_sessions):
        notes.append(
            f"About {shared_count:,} sessions have the id of one that made this model, but another time, list or "
            "click, and were kept. If they are the same sessions exported anew, the estimate is too good: remove them."
        )
    return HeldOutSessions(log, notes)


def _build_sample(candidates: Candidates, log: ClickLog, ranker: Ranker) -> SessionSample:
    return build_session_sample(candidates, log, partial(ranker.score_rows, candidates))


def _match_ids(log: ClickLog, fingerprints: Array) -> Array:
    assert log.fingerprints is not None
    return compute_membership(log.fingerprints >> 32, fingerprints >> 32)


def _match_fingerprints(log: ClickLog, fingerprints: Array, sample: SessionSample, *, is_only_evidence: bool) -> Array:
    """[sessions] true for those that a model's `fingerprints` identify. Models of format 1 store nothing else."""
    assert log.fingerprints is not None
    is_equal = compute_membership(log.fingerprints, fingerprints)
    if not is_equal.any() or (log.single_rows and log.times is None):
        return is_equal
    if log.single_rows and log.times is not None:
        suspects = (log.times >= log.times[is_equal].min()) & (log.times <= log.times[is_equal].max())
    else:
        suspects = _match_ids(log, fingerprints)
    if exceeds_baseline(is_equal[suspects], estimate_baseline_agreement(sample, np.equal)):
        return suspects
    if log.single_rows:
        # The model may have been trained on a subsample of these rows.
        return is_equal & is_only_evidence
    # Too few sessions for that test. Unclicked ones are often equal by chance, so the clicked ones must agree as well.
    is_clicked = np.logical_or.reduceat(log.clicks, log.offsets[:-1])
    clicks_agree = (
        count_shared_ids(log.fingerprints[is_clicked & ~is_equal], fingerprints) <= (is_clicked & is_equal).sum()
    )
    return suspects & (clicks_agree and find_seen_sessions(log.fingerprints, fingerprints).any())


def _shares_original_ids(candidates: Candidates, log: ClickLog, fingerprints: Array, sample: SessionSample) -> bool:
    """Whether equal ids mean equal sessions although the `fingerprints` of a format 1 model differ."""
    assert log.fingerprints is not None
    if log.single_rows or not count_shared_ids(log.fingerprints, fingerprints):
        return False
    if not has_sequential_ids(log):
        return True
    probed, variants = compute_variant_fingerprints(candidates, log)
    variants = variants[:, _match_ids(probed, fingerprints)]
    is_equal = compute_membership(variants.ravel(), fingerprints).reshape(variants.shape)
    return exceeds_baseline(is_equal[is_equal.sum(axis=1).argmax()], estimate_baseline_agreement(sample, np.equal))


def _match_keys(log: ClickLog, fingerprints: Array, matcher: SessionMatcher) -> Array:
    """[sessions] true for those that the first key to survive the export identifies: id, unique list or time."""
    training, evaluated = matcher.training, matcher.evaluated
    # A single row has no id, and its `id_hashes` depends on its click.
    if not log.single_rows and matcher.is_identity(training.id_hashes, evaluated.id_hashes):
        return _match_ids(log, fingerprints)
    is_complete = len(training) == len(fingerprints) and len(evaluated) == log.session_count
    if is_complete and training.key_depth == evaluated.key_depth:
        for column in _find_list_identities(matcher):
            keys = training.list_keys[:, column]
            if len(np.unique(keys)) >= _MIN_UNIQUE_LIST_SHARE * len(keys):
                return np.isin(evaluated.list_keys[:, column], keys)
    if (shift := matcher.find_time_shift()) is not None:
        assert log.times is not None and training.times is not None and evaluated.times is not None
        # Where either log has its times rounded, say to hours, the shift is only known to that resolution.
        resolution = max(1, *(np.gcd.reduce(np.diff(times)) for times in (training.times, evaluated.times)))
        start, end = training.times.min() + shift + 1 - resolution, training.times.max() + shift + resolution
        return (log.times >= start) & (log.times < end)
    return np.zeros(log.session_count, bool)


def _find_list_identities(matcher: SessionMatcher) -> list[int]:
    """The columns of `list_keys` under which a list that occurs once in each log is the same session."""
    pairs = zip(matcher.training.list_keys.T, matcher.evaluated.list_keys.T, strict=True)
    return [column for column, keys in enumerate(pairs) if matcher.is_identity(*keys)]
