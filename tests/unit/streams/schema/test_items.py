import json

import pytest

from index.schema import decode_cart_request
from streams.common.errors import DataError
from streams.ingest.decoder import EventDecoder
from streams.schema.items import OVERRIDE_FIELDS, ItemUpdate, decode_item_update, decode_items_body

FIELDS = ", ".join(ItemUpdate.__struct_fields__)
REGION_ERROR = "region: only available can differ by region; send {} without region"


def get_error_message(decode, document):
    with pytest.raises(DataError) as raised:
        decode(json.dumps(document).encode())
    return str(raised.value)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"availble": False}, 'unknown field "availble"; did you mean "available"?'),
        ({"PRICE": 1}, 'unknown field "PRICE"; did you mean "price"?'),
        ({"deleted": True}, f'unknown field "deleted"; the valid fields are {FIELDS}'),
        ({"available": False, "store": "dallas"}, f'unknown field "store"; the valid fields are {FIELDS}'),
        ({"x" * 5_000: 1}, f'unknown field "{"x" * 40}..."; the valid fields are {FIELDS}'),
        (
            {"\n` - at `$" + "x" * 99: 1},
            f'unknown field "\\n` - at `${"x" * 30}..."; the valid fields are {FIELDS}',
        ),
        ({"unset": ["item_id"]}, f"unset: the valid entries are {', '.join(OVERRIDE_FIELDS)}"),
        ({"available": False, "unset": ["available"]}, "unset: the same update also sets available"),
        ({"url": "javascript:alert(1)"}, "url: not an absolute http or https URL"),
        ({"url": "https://shop.example/a\n"}, "url: not an absolute http or https URL"),
        ({"image_url": "//shop.example/a.png"}, "image_url: not an absolute http or https URL"),
        ({"region": "N", "available": False, "price": 1}, REGION_ERROR.format("price")),
        ({"region": "N", "unset": ["cost"]}, REGION_ERROR.format("cost")),
        ({"region": "N"}, "region: the update must also set or unset available"),
    ],
    ids=range(14),
)
def test_an_invalid_update_is_refused_without_quoting_a_value(fields, expected):
    update = {"item_id": "a"} | fields
    assert get_error_message(decode_item_update, update) == expected
    assert get_error_message(decode_items_body, [{"item_id": "b"}, update]) == f"[1]: {expected}"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("url", "https://shop.example/" + "x" * 2_048),
        ("options", dict.fromkeys("abcdefghijklmnopqrstu", "M")),
        ("options", {"size": "M" * 257}),
        ("options", {"size": ["M"]}),
        ("product_id", "x" * 257),
        ("brand", "x" * 257),
        ("cost", -1),
        ("region", ""),
    ],
    ids=range(8),
)
def test_a_value_outside_its_limits_is_refused(name, value):
    assert get_error_message(decode_item_update, {"item_id": "a", "available": True, name: value}).startswith(name)


def test_an_unknown_field_in_a_schema_registry_record_is_refused():
    decoder = EventDecoder("UTC", unframe=lambda record: record[5:])
    with pytest.raises(DataError, match='did you mean "available"'):
        decoder.decode_item_update(b'\0\0\0\0\1{"item_id": "a", "availble": false}')


def test_an_unknown_field_in_a_cart_request_is_refused():
    message = get_error_message(decode_cart_request, {"items": ["a"], "treshold": 50})
    assert message == 'unknown field "treshold"; did you mean "threshold"?'


def test_every_item_field_can_be_overridden():
    assert ("item_id", *OVERRIDE_FIELDS, "region", "unset", "updated_at") == ItemUpdate.__struct_fields__
