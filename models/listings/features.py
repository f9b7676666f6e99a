"""Encodes a table of listings as the token codes and numeric features that the network reads."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.listings.config import COLUMN_ALIASES, LABEL_COLUMNS, NUMERIC_COLUMNS, TEXT_WORD_LIMITS
from models.registry.artifact import Model
from streams.common.encoding import find_indices
from streams.common.errors import DataError
from streams.importer.parsers.numbers import is_null_marker, parse_number_column

# In scripts without spaces, each character is a word.
WORD_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\w--[\p{Han}\p{Hiragana}\p{Katakana}]]+"
MAX_TOKEN_COUNT, MAX_CATEGORY_COUNT = 50_000, 200  # the less frequent ones get code 0
MIN_FREQUENCY = 3  # as does a token or category that occurs in fewer listings
_VOCABULARY_TABLES = ("tokens", "regions", "categories")


@dataclass(frozen=True)
class EncodedListings:
    """Code 0 is a token, region or category that is missing or not in the vocabulary."""

    tokens: NDArray[np.int32]  # [listing, slot]: the labels, then the words of each text column
    numbers: NDArray[np.float32]  # [listing, 2 · numeric column]: the standardized logarithms, then presence flags
    regions: NDArray[np.int64]  # [listing]
    categories: NDArray[np.int64]  # [listing]


def select_input_columns(table: pl.DataFrame) -> pl.DataFrame:
    """Return the model's input columns under their standard names. A column that `table` lacks is null."""
    available = {name.strip().lower().replace(" ", "_"): table[name] for name in table.columns}
    available = {name: available[alias] for alias, name in COLUMN_ALIASES.items() if alias in available} | available
    if "region" not in available:
        raise DataError(f"no region column among {', '.join(table.columns)}; rename the one that holds it to region")
    nulls = pl.Series([None] * len(table), dtype=pl.String)
    strings = ("region", *LABEL_COLUMNS, *TEXT_WORD_LIMITS)
    return pl.DataFrame(
        {name: available.get(name, nulls).cast(pl.String) for name in strings}
        | {name: parse_non_negative(available.get(name, nulls)) for name in NUMERIC_COLUMNS}
    )


def parse_non_negative(column: pl.Series) -> pl.Series:
    """Parse `column` as non-negative numbers, with null for a blank cell. Raise `DataError` for any other value."""
    numbers = parse_number_column(column).fill_nan(None)
    is_invalid = (numbers.is_null() & column.is_not_null()) | (numbers < 0) | numbers.is_infinite()
    for index in is_invalid.arg_true():
        if not is_null_marker(text := str(column[index])):
            raise DataError(f'listing {index + 1}: {column.name} "{text}" is not a number of zero or more')
    return numbers


@dataclass(frozen=True)
class ListingEncoder:
    """The vocabularies and numeric statistics of the training table. A value's code is its index plus one."""

    columns: list[str]  # the input columns that had any value
    tokens: pl.Series
    regions: pl.Series
    categories: pl.Series
    log_means: NDArray[np.float64]  # [numeric column]
    log_deviations: NDArray[np.float64]

    @classmethod
    def from_listings(cls, listings: pl.DataFrame, extra_regions: pl.Series) -> Self:
        """Fit to the output of `select_input_columns`. `extra_regions` need no listings: they have neighbors."""
        tokens = pl.concat(column.list.unique().explode() for column in _tokenize_columns(listings))
        logs = listings.select(pl.col(NUMERIC_COLUMNS).log1p())
        return cls(
            [column.name for column in listings if column.count()],
            _select_most_frequent(tokens, MAX_TOKEN_COUNT),
            pl.concat([listings["region"], extra_regions]).drop_nulls().unique().sort(),
            _select_most_frequent(listings["category"], MAX_CATEGORY_COUNT),
            logs.mean().fill_null(0).to_numpy()[0],
            np.maximum(logs.std().fill_null(1).to_numpy()[0], 0.1),
        )

    @classmethod
    def from_model(cls, model: Model) -> Self:
        tokens, regions, categories = (model.tables[name]["value"] for name in _VOCABULARY_TABLES)
        return cls(
            model.metadata["columns"], tokens, regions, categories, model.arrays["centres"], model.arrays["scales"]
        )

    def to_model(self) -> Model:
        return Model(
            arrays={"centres": self.log_means, "scales": self.log_deviations},
            tables={name: getattr(self, name).to_frame("value") for name in _VOCABULARY_TABLES},
            metadata={"columns": self.columns},
        )

    def encode_listings(self, listings: pl.DataFrame) -> EncodedListings:
        """Encode the output of `select_input_columns`."""
        slots = []
        for column in _tokenize_columns(listings):
            codes = np.zeros((len(listings), TEXT_WORD_LIMITS.get(column.name, 1)), np.int32)
            lengths = column.list.len().fill_null(0).to_numpy()
            is_filled = np.arange(codes.shape[1]) < lengths[:, None]
            codes[is_filled] = _lookup_codes(self.tokens, column.filter(lengths > 0).explode().drop_nulls())
            slots.append(codes)
        logs = (listings.select(pl.col(NUMERIC_COLUMNS).log1p()).to_numpy() - self.log_means) / self.log_deviations
        logs[:, [name not in self.columns for name in NUMERIC_COLUMNS]] = np.nan
        return EncodedListings(
            np.hstack(slots),
            np.hstack([np.nan_to_num(logs).clip(-4, 4), np.isfinite(logs)], dtype=np.float32),
            _lookup_codes(self.regions, listings["region"]),
            _lookup_codes(self.categories, listings["category"]),
        )


def _tokenize_columns(listings: pl.DataFrame) -> list[pl.Series]:
    """Return a list column of tokens for each label and text column. A label's token is "column=value"."""
    labels = [pl.concat_list(f"{name}=" + pl.col(name)).list.drop_nulls().alias(name) for name in LABEL_COLUMNS]
    texts = [
        pl.col(name).str.to_lowercase().str.extract_all(WORD_PATTERN).list.head(word_limit)
        for name, word_limit in TEXT_WORD_LIMITS.items()
    ]
    return listings.select(*labels, *texts).get_columns()


def _select_most_frequent(values: pl.Series, max_count: int) -> pl.Series:
    counts = values.drop_nulls().rename("value").value_counts().filter(pl.col("count") >= MIN_FREQUENCY)
    return counts.sort("count", "value", descending=True)["value"].head(max_count)


def _lookup_codes(vocabulary: pl.Series, values: pl.Series) -> NDArray[np.int64]:
    return find_indices(vocabulary, values).astype(np.int64) + 1
