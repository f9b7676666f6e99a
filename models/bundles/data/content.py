"""Content features: an item's title, category and id as a fixed-size record that kernels can compare."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.bundles.kernel_math import count_set_bits
from streams.common.jit import jit_helper

MAX_TITLE_WORDS = 12
CONTENT_DTYPE = np.dtype(
    [
        ("word_bits_low", np.uint64),  # each title word is hashed to one of 128 bits
        ("word_bits_high", np.uint64),
        ("serial_number", np.float64),  # the only number in the item id, or -1; related items have close numbers
        ("category", np.int32),  # 0 if the item has none
        ("word_count", np.int32),  # of set word bits
    ]
)

_WORDS = pl.col("title").fill_null("").str.to_lowercase().str.extract_all(r"\p{Han}|\p{L}[\p{L}\p{M}]+|\d[\d.]*")
_HASH = pl.element().hash()
_BIT = pl.lit(2, pl.UInt64).pow((_HASH % 64).cast(pl.UInt32))
_WORD_BITS = {
    name: _WORDS.list.head(MAX_TITLE_WORDS).list.eval(_BIT * (_HASH // 64 % 2).eq(half)).list.unique().list.sum()
    for half, name in enumerate(("word_bits_low", "word_bits_high"))
}
_SERIAL_NUMBER = pl.col("id").str.extract(r"^\D*(\d{1,15})\D*$").cast(pl.Float64, strict=False).fill_null(-1)


def extract_content_features(item_ids: pl.Series, titles: pl.Series, category_codes: NDArray[np.int32]) -> NDArray[Any]:
    """Return one CONTENT_DTYPE record per item."""
    content = np.zeros(len(item_ids), CONTENT_DTYPE)
    content["category"] = category_codes
    for column in pl.DataFrame({"id": item_ids, "title": titles}).select(**_WORD_BITS, serial_number=_SERIAL_NUMBER):
        content[column.name] = column.to_numpy()
    content["word_count"] = np.bitwise_count(content["word_bits_low"]) + np.bitwise_count(content["word_bits_high"])
    return content


@jit_helper
def compute_title_similarity(a: Any, b: Any) -> np.float32:
    """Return the Jaccard similarity of the hashed title words of the CONTENT_DTYPE records `a` and `b`."""
    shared = count_set_bits(a.word_bits_low & b.word_bits_low) + count_set_bits(a.word_bits_high & b.word_bits_high)
    return np.float32(shared) / np.float32(max(1, a.word_count + b.word_count - shared))
