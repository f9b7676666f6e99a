"""Case-insensitive substring search over item ids and titles."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

# Uppercase, because lowercasing depends on context: a Greek sigma has another form at the end of a word.
_SEARCH_TEXT = pl.concat_str("item_id", "title", separator=" ", ignore_nulls=True).str.to_uppercase()


class TitleSearchIndex:
    """The texts of the initial catalog in a column, and those of new or renamed items in a dictionary."""

    def __init__(self, catalog: pl.DataFrame) -> None:
        self._initial_texts = catalog.select(_SEARCH_TEXT).to_series()
        self._updated_texts: dict[int, str] = {}

    def set_title(self, item: int, item_id: str, title: str | None) -> None:
        self._updated_texts[item] = f"{item_id} {title or ''}".upper()

    def find_items(self, text: str) -> NDArray[np.intp]:
        """Return the sorted items whose id or title contains every word of `text`. Safe on any thread."""
        updated_texts, words = self._updated_texts.copy(), text.upper().split()
        updated_items = np.fromiter(updated_texts, np.intp, len(updated_texts))
        initial_matches = np.setdiff1d(_find_rows(self._initial_texts, words), updated_items, assume_unique=True)
        updated_matches = updated_items[_find_rows(pl.Series(list(updated_texts.values()), dtype=pl.String), words)]
        return np.sort(np.concatenate([initial_matches, updated_matches]))


def _find_rows(texts: pl.Series, words: list[str]) -> NDArray[np.intp]:
    """Return the rows of `texts` that contain all `words`."""
    rows = np.arange(len(texts))
    for word in words if len(texts) else ():
        matches = np.flatnonzero(texts.str.contains(word, literal=True).to_numpy())
        texts, rows = texts.gather(matches), rows[matches]
    return rows
