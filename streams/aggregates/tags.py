"""Derives tags from the title and category of the lines and items that have none."""

import re
import unicodedata
from functools import lru_cache
from itertools import chain, groupby

import msgspec
import polars as pl

from streams.common.encoding import dictionary_encode

_STOP_WORDS = """
    an and are as at be by for from in into is it its of on or our per the this to with without your
    das der des die ein eine für im mit ohne und von zu  au aux avec de du en et la le les pour sans un une
    con del el las los para por sin una  ao com da do dos em na no os sem um uma  di il
    без для из на по со
"""
_SIZE_WORDS = """
    xxs xs xl xxl xxxl size sz small medium large  mm cm km inch inches ft  mg kg gr lb lbs oz fl ml cl dl ltr gal qt pt
    ct pc pcs pk pack ea gb tb  см мм кг мл шт
"""
_IGNORED_WORDS = frozenset((_STOP_WORDS + _SIZE_WORDS).split())
_MEASUREMENT = re.compile(rf"x?[\dx]*\d(?:{'|'.join(_SIZE_WORDS.split())}|[glmsxгл]|in)?")  # 12, 500ml, 3x4
_UNSPACED_SCRIPT = re.compile("([\u3040-\u309f]+|[\u30a0-\u30ff]+|[\u3400-\u9fff]+)")  # hiragana, katakana, Han


def extract_tags(text: str) -> list[str]:
    """Return the distinct case-folded words of `text`, except stop words, sizes and numbers.

    A run of Han characters is split into bigrams.
    """
    return list(dict.fromkeys(chain.from_iterable(map(_extract_token_tags, text.split()))))


@lru_cache(maxsize=1_024)
def derive_tags(title: str | None, category: str | None) -> list[str]:
    """Return the tags that `fill_missing_tags` gives one row. The list is cached, so do not modify it."""
    return extract_tags(f"{title or ''} {category or ''}")


def fill_missing_tags(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace each null in the `tags` column with the tags extracted from `title` and `category`."""
    if not rows["tags"].has_nulls():
        return rows
    description = pl.concat_str("title", "category", separator=" ", ignore_nulls=True)
    text = pl.when(pl.col("tags").is_null()).then(description).otherwise(pl.lit(""))
    texts, codes = dictionary_encode(rows.select(text).to_series())
    derived = parse_tag_lists(list(map(_extract_tags_as_json, texts.to_list()))).gather(codes)
    are_all_missing = rows["tags"].null_count() == len(rows)
    return rows.with_columns(tags=derived if are_all_missing else pl.col("tags").fill_null(derived))


def parse_tag_lists(json_arrays: list[bytes]) -> pl.Series:
    """Build a list column from JSON, which polars parses ten times as fast as it converts Python lists."""
    return pl.Series("tags", json_arrays, pl.Binary).cast(pl.String).str.json_decode(pl.List(pl.String))


@lru_cache(maxsize=1 << 17)
def _extract_tags_as_json(text: str) -> bytes:
    return msgspec.json.encode(extract_tags(text))


@lru_cache(maxsize=1 << 16)
def _extract_token_tags(token: str) -> tuple[str, ...]:
    tags: list[str] = []
    for word in _split_words(_UNSPACED_SCRIPT.sub(r" \1 ", unicodedata.normalize("NFKC", token).casefold())):
        if "\u3400" <= word[0] <= "\u9fff":
            tags += [word[start : start + 2] for start in range(max(1, len(word) - 1))]
        elif len(word) > 1 and word not in _IGNORED_WORDS and not _MEASUREMENT.fullmatch(word):
            tags.append(word)
    return tuple(tags)


def _split_words(text: str) -> list[str]:
    if text.isascii():
        return re.findall("[a-z0-9]+", text)
    # \w excludes combining marks, so it would split Devanagari and Thai words at each vowel.
    runs = groupby(text, lambda character: unicodedata.category(character)[0] in "LMN")
    return ["".join(run) for is_word, run in runs if is_word]
