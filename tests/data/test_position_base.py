"""Stray zeros and mixed bases shift no position, and gaps for adverts are kept."""

import numpy as np
import polars as pl
import pytest

from cltr.errors import InputError

SESSION, POSITION = pl.col("session"), pl.col("position")
IS_FIRST_ROW = pl.int_range(pl.len()) == 0


def create_log(slot=POSITION, click_rate=0.4):
    """2,000 lists of eight items. `slot` maps the rank from 0 to the displayed position, which drives the clicks."""
    row = np.arange(16_000)
    log = pl.DataFrame({"session": row // 8, "item": (row + row // 8) % 8, "position": row % 8})
    draws = pl.Series(np.random.default_rng(0).random(len(row)))
    return log.with_columns(position=slot).with_columns(click=click_rate / (POSITION + 1) > draws)


def count_positions(log):
    return np.bincount(log["position"].to_numpy()).tolist()


@pytest.mark.parametrize("dropped", [[], ["session"]])
@pytest.mark.parametrize("position_base", [None, 1])
def test_stray_zero_is_dropped_and_reported(position_base, dropped, load):
    clean = create_log().drop(dropped)
    dataset = load(clean.with_columns((POSITION + 1) * ~IS_FIRST_ROW).write_csv(), position_base=position_base)
    assert np.bincount(dataset.log.positions).tolist() == count_positions(clean[1:])
    assert any(
        note.startswith("1 rows with position 0") and note.endswith("row 2.") for note in dataset.ingestion_report.notes
    )


@pytest.mark.parametrize("dropped", [[], ["session"]])
@pytest.mark.parametrize("one_based_percent", [20, 50, 90])
def test_mixed_bases_are_rejected(one_based_percent, dropped, load):
    log = create_log().with_columns(POSITION + (one_based_percent > SESSION % 100)).drop(dropped)
    with pytest.raises(InputError, match=r"rows \d+.* other sessions count from 1.*data.position_base=0"):
        load(log)
    assert load(log, position_base=0).log.depth == 9


def test_mixed_bases_are_rejected_if_one_client_has_fewer_clicks(load):
    log = create_log(click_rate=0.8 - 0.3 * (SESSION % 2)).with_columns(POSITION + SESSION % 2)
    with pytest.raises(InputError, match="other sessions count from 1"):
        load(log)


LOGS_WITH_GAPS = {
    "replaces the top item": lambda: create_log().filter((POSITION > 0) | (SESSION % 2 == 0)),
    "nearly always replaces the top item": lambda: create_log().filter((POSITION > 0) | (SESSION % 10 == 0)),
    "replaces any item": lambda: create_log().filter(POSITION != SESSION % 8),
    "pushes the list down": lambda: create_log(POSITION + SESSION % 2),
    "single rows": lambda: create_log().filter((POSITION > 0) | (SESSION % 2 == 0)).drop("session"),
    "sampled rows": lambda: create_log().sample(fraction=0.3, seed=0),
}


@pytest.mark.parametrize("name", LOGS_WITH_GAPS)
def test_gaps_in_a_zero_based_log_are_kept(name, load):
    log = LOGS_WITH_GAPS[name]()
    assert np.bincount(load(log).log.positions).tolist() == count_positions(log)


def test_explicit_position_base_overrides_inference(load):
    text = "session,item,position,click\n1,a,{},1\n1,b,2,0\n1,c,,\n"
    assert load(text.format(1), position_base=0).log.positions.tolist() == [1, 2]
    with pytest.raises(InputError, match=r"row 2: 'position' is 0 in 1 rows, but data.position_base is 1"):
        load(text.format(0), position_base=1)
    with pytest.raises(InputError, match="must be 0 or 1"):
        load(text.format(1), position_base=2)
