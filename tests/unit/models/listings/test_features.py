import numpy as np
import polars as pl
import pytest

from models.listings.config import LABEL_COLUMNS
from models.listings.features import ListingEncoder, select_input_columns
from streams.common.errors import DataError


def build_listings(**columns):
    return select_input_columns(pl.DataFrame(columns).with_columns(region=pl.lit("r")))


def fit_encoder(table):
    return ListingEncoder.from_listings(table, pl.Series([], dtype=pl.String))


def test_avito_aliases_are_read_and_personal_columns_are_dropped():
    table = build_listings(category_name=["Часы"], user_type=["Private"], user_id=["u1"], Price=["1 200,50"])
    assert table.select("category", "seller_type", "price").row(0) == ("Часы", "Private", 1200.5)
    assert "user_id" not in table.columns


def test_words_of_any_script_stay_with_their_listing():
    table = build_listings(title=["Красный ШКАФ", None, "赤い棚 oak", "..."] * 3)
    encoder = fit_encoder(table)
    titles = encoder.encode_listings(table).tokens[:4, len(LABEL_COLUMNS) :]
    words = [[encoder.tokens[int(code) - 1] for code in title if code] for title in titles]
    assert words == [["красный", "шкаф"], [], ["赤", "い", "棚", "oak"], []]


def test_values_unseen_in_training_are_encoded_as_zero():
    encoded = fit_encoder(build_listings(title=["oak"] * 3)).encode_listings(
        build_listings(title=["elm"], price=[5], category=["x"])
    )
    assert not (encoded.tokens.any() or encoded.numbers.any() or encoded.categories.any())
    assert encoded.numbers.dtype == np.float32


@pytest.mark.parametrize("price", ["cheap", "-4"])
def test_invalid_number_is_reported_with_the_row(price):
    with pytest.raises(DataError, match=f'listing 3: price "{price}"'):
        build_listings(price=["1", "N/A", price])


def test_table_without_a_region_column_is_rejected():
    with pytest.raises(DataError, match="no region column among state"):
        select_input_columns(pl.DataFrame({"state": ["SP"]}))
