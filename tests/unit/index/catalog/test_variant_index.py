import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from index.catalog.options import encode_options
from index.catalog.variant_index import VariantIndex

PRODUCT_IDS = st.sampled_from([None, "a", "b", "c"])


@given(st.lists(PRODUCT_IDS, max_size=5), st.lists(st.tuples(st.sampled_from("0123456789"), PRODUCT_IDS), max_size=20))
def test_each_product_lists_its_variants_by_id_after_any_moves(initial_ids, moves):
    item_ids = [str(2 * item) for item in range(len(initial_ids))]
    index, expected = (
        VariantIndex(item_ids, pl.Series(initial_ids, dtype=pl.String)),
        dict(zip(item_ids, initial_ids, strict=True)),
    )
    for item_id, product_id in moves:
        if item_id not in item_ids:
            item_ids.append(item_id)
            index.append_item()
        if product_id != expected.setdefault(item_id):
            index.set_product(item_ids.index(item_id), product_id)
            expected[item_id] = product_id
    keys = {item_id: product_id or item_id for item_id, product_id in expected.items()}
    assert index.product_count == len(set(keys.values()))
    for item, item_id in enumerate(item_ids):
        variant_ids = [item_ids[variant] for variant in index.get_variants(item)]
        assert variant_ids == sorted(other for other in keys if keys[other] == keys[item_id])


@pytest.mark.parametrize(
    ("value", "is_size"),
    [(value, True) for value in ("M", "XS", "2XL", "X-Large", "32", "10.5", "EU 42", "34B")]
    + [(value, False) for value in ("Navy", "Slim", "Salmon")],
)
def test_a_size_is_recognized_by_its_value_or_its_name(value, is_size):
    assert (encode_options(None, value)[0] < 0) == is_size
    assert encode_options(f'{{"Shoe size": "{value}"}}', None)[0] < 0


def test_options_and_variant_titles_have_the_same_codes():
    assert encode_options('{"color": "navy", "size": "m"}', "ignored") == encode_options(None, "M / Navy")
    assert not any(encode_options(None, None))
