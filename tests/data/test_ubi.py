import gzip
import json

import pytest

from cltr.data.sources import UbiSource
from cltr.errors import InputError


def create_request(request_index, **fields):
    timestamp = f"2024-03-13T10:00:0{request_index}.000+0000"
    return {"query_id": f"r{request_index}", "user_query": "shoes", "client_id": "c", "timestamp": timestamp, **fields}


def create_event(action, request_index, item, ordinal=None, **fields):
    attributes = {"object": {"object_id": item}, "position": {"ordinal": ordinal}}
    return {"action_name": action, "query_id": f"r{request_index}", "event_attributes": attributes, **fields}


@pytest.fixture
def load_ubi(tmp_path):
    def load_ubi(records, **options):
        (tmp_path / "ubi.ndjson").write_text("\n".join(map(json.dumps, records)))
        return UbiSource(path=str(tmp_path), **options).read_dataset()

    return load_ubi


def test_positions_come_from_impressions_or_else_from_hits(load_ubi, impressions):
    dataset = load_ubi(
        [
            {"index": {"_index": "ubi_queries"}},
            create_request(1, query_response_hit_ids=[]),
            create_request(1, query_response_hit_ids=["b", "007"]),
            create_event("impression", 1, "007", 2, application="from one"),
            create_event("click", 1, "007", 99),
            {"_index": "ubi_queries", "_source": create_request(2, query_response_object_ids=[7, 8])},
            create_event("Click", 2, 7, timestamp=1710324003000),
            create_request(3),
            create_event("impression", 3, "a", 0, application="from zero"),
            create_event("impression", 3, "b", 2, application="from zero"),
            create_request(4),
            create_event("impression", 4, "a", 1, application="from one"),
            create_event("impression", 4, "a", 1, application="from one"),
            create_request(5),
            create_event("click", 9, "a"),
            create_event("click", 4, "z"),
            create_event("hover", 4, "a", event_attributes="free text"),
        ]
    )
    assert impressions(dataset).select("session", "item", "position", "click").rows() == [
        (0, "b", 1, 0),
        (0, "007", 2, 1),
        (1, "7", 1, 1),
        (1, "8", 2, 0),
        (2, "a", 1, 0),
        (2, "b", 3, 0),
        (3, "a", 1, 0),
    ]
    assert dataset.candidates.query_ids.to_list() == ["shoes"]
    assert dataset.log.times.tolist() == [1710324001, 1710324002, 1710324003, 1710324004]
    for prefix in (
        "1 events match no request",
        "1 clicks are on an item",
        "1 requests have neither",
        "1 events (hover)",
    ):
        assert any(note.startswith(prefix) for note in dataset.ingestion_report.notes), prefix


def test_impressions_override_the_order_of_hits(load_ubi, impressions):
    records = [create_request(1, query_response_hit_ids=["a", "b", "c"]), create_event("click", 1, "b")]
    dataset = load_ubi([*records, create_event("impression", 1, "b", 1), create_event("impression", 1, "a", 2)])
    assert impressions(dataset).select("item", "position", "click").rows() == [("b", 1, 1), ("a", 2, 0)]
    assert "1 hits of reordered requests have no impression and were left out." in dataset.ingestion_report.notes


@pytest.mark.parametrize("second_id", [1, 2])
@pytest.mark.parametrize("encode_query", [json.dumps, dict])
@pytest.mark.parametrize("first_ordinals", [None, (1, 5), (1, 1), (0, 4), (0, 0)])
def test_a_later_page_continues_the_positions(first_ordinals, encode_query, second_id, load_ubi, impressions):
    records = [create_event("click", 1, "b"), create_event("click", second_id, "g")]
    for page, (request_index, items) in enumerate([(1, "abcd"), (second_id, "efgh")]):
        hits = list(reversed(items) if first_ordinals else items)
        records.append(
            create_request(
                request_index, query=encode_query({"from": 4 * page, "size": 4}), query_response_hit_ids=hits
            )
        )
        if first_ordinals:
            records += [
                create_event("impression", request_index, item, n) for n, item in enumerate(items, first_ordinals[page])
            ]
    rows = impressions(load_ubi(records)).sort("position")
    assert rows.select("position", "item", "click").rows() == [
        (position, item, item in "bg") for position, item in enumerate("abcdefgh", 1)
    ]
    assert rows["session"].rle().struct["len"].to_list() == [4, 4]


def test_a_stray_ordinal_zero_shifts_no_other(load_ubi):
    records = [create_event("click", 1, "a")]
    for request_index in range(100):
        records += [
            create_request(request_index, timestamp=None),
            create_event("impression", request_index, "a", min(request_index, 1)),
        ]
        records.append(create_event("impression", request_index, "b", 2))
    assert load_ubi(records).log.depth == 2
    assert load_ubi(records, position_base=0).log.depth == 3


def test_every_shard_is_read_or_reported(load_ubi, tmp_path):
    (tmp_path / "events.jsonl.1.gz").write_bytes(gzip.compress(json.dumps(create_event("click", 1, "a")).encode()))
    (tmp_path / "events.log").write_text("{}")
    dataset = load_ubi([create_request(1, query_response_hit_ids=["a"])])
    assert dataset.log.clicks.tolist() == [True]
    assert "events.log" in dataset.ingestion_report.notes[0]


def test_other_actions_as_clicks_and_features_by_item(load_ubi, tmp_path, impressions):
    (tmp_path / "items.csv").write_text("item,price\na,1\nb,2\n")
    records = [create_request(1, query_response_hit_ids=["a", "b"]), create_event("add_to_cart", 1, "b")]
    dataset = load_ubi(records, click_actions=["add_to_cart"], features=str(tmp_path / "items.csv"))
    assert impressions(dataset).select("price", "click").rows() == [(1, 0), (2, 1)]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([], "no UBI query record"),
        ([create_event("click", 1, "a")], "no UBI query record"),
        ([create_request(1), create_event("click", 1, "a")], "does not say what was shown"),
        ([create_request(1, query_response_hit_ids=["a"]), create_event("tap", 1, "a")], "Its actions are: tap"),
        ([create_request(1), 5], "line 2: not a JSON object"),
    ],
)
def test_invalid_records_are_rejected(records, message, load_ubi):
    with pytest.raises(InputError, match=message):
        load_ubi(records)
