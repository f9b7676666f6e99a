"""The JSON of a merchandising rule."""

import json

import msgspec
import pytest

from streams.common.errors import DataError
from streams.schema.rules import decode_merchandising_rule, validate_rule_id

BLOCK = {"action": "block", "match": {"categories": ["cigarettes"]}}
BOOST = {
    "action": "boost",
    "factor": 2,
    "match": {"brands": ["Acme"]},
    "cart": {"categories": ["shirts"]},
    "regions": ["US-CA"],
    "starts_at": "2027-03-01T00:00:00Z",
    "ends_at": "2027-03-08T00:00:00Z",
}


@pytest.mark.parametrize("fields", [BLOCK, BOOST, {"action": "pin", "match": {"items": [7, "a"], "max_price": 0}}])
def test_a_valid_rule_is_encoded_as_it_was_sent(fields):
    assert json.loads(msgspec.json.encode(decode_merchandising_rule(json.dumps(fields).encode()))) == fields


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        (BLOCK | {"region": ["a"]}, 'unknown field "region"; did you mean "regions"?'),
        (BLOCK | {"match": {"category": ["a"]}}, 'match: unknown field "category"; did you mean "categories"?'),
        (BLOCK | {"cart": {"x": 1}}, 'cart: unknown field "x"; the valid fields are items, products,'),
        (BLOCK | {"match": {}}, "match: is empty; give at least one of items, products,"),
        (BLOCK | {"cart": {"tags": None}}, "cart: is empty"),
        (BLOCK | {"match": {"tags": []}}, "match.tags: Expected array of length >= 1"),
        (BLOCK | {"match": {"tags": [""]}}, "match.tags[0]: "),
        (BLOCK | {"match": {"tags": "sale"}}, "match.tags: Expected array"),
        (BLOCK | {"match": {"items": list(range(1_001))}}, "match.items: over the length limit of 1000"),
        (BLOCK | {"match": {"items": ["x" * 256] * 1_000, "tags": ["y" * 256] * 30}}, "the rule is over the limit"),
        (BLOCK | {"match": {"min_price": 3, "max_price": 2}}, "match: min_price is greater than max_price"),
        (BLOCK | {"match": {"min_price": -1}}, "match.min_price: "),
        (BLOCK | {"regions": []}, "regions: Expected array of length >= 1"),
        (BLOCK | {"action": "bury"}, "action: must be block, boost or pin"),
        (BLOCK | {"factor": 2}, "factor: valid only for the action boost"),
        (BLOCK | {"action": "boost"}, "factor: a boost needs one from 0.001 to 1000"),
        (BOOST | {"factor": 0}, "factor: a boost needs one from 0.001 to 1000; to remove items, use block"),
        (BOOST | {"factor": 1_001}, "factor: a boost needs one"),
        (BOOST | {"ends_at": BOOST["starts_at"]}, "ends_at: must be later than starts_at"),
        (BOOST | {"starts_at": "2027-03-01T00:00:00"}, "starts_at: Expected datetime with a timezone"),
        (BOOST | {"starts_at": "0001-01-01T00:00:00Z"}, "starts_at: outside the limit of years"),
        ({"action": "block"}, "Object missing required field match"),
        ([BLOCK], "Expected object, got array"),
    ],
)
def test_an_invalid_rule_is_refused_with_the_field_and_the_reason(fields, expected_message):
    with pytest.raises(DataError) as error:
        decode_merchandising_rule(json.dumps(fields).encode())
    assert str(error.value).startswith(expected_message)


@pytest.mark.parametrize("rule_id", ["", "..", "a/b", "a b", "a\n", "é", "a" * 101])
def test_an_invalid_id_is_refused(rule_id):
    with pytest.raises(DataError, match="a rule id has 1 to 100"):
        validate_rule_id(rule_id)
