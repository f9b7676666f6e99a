"""The output of a training job. Importable without polars or msgspec, which GPU benchmark images lack."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Model:
    """A trained model as named arrays and tables, readable without torch or pickle.

    Attributes:
        notes: Messages for the merchant, such as why a baseline replaced the network.
        backtest: One row per method, cobuy's first, with the key "method" and one key per metric.
        metadata: Any other JSON-serializable values.
    """

    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    backtest: list[dict[str, Any]] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)

    def __or__(self, other: Model) -> Model:
        """Merge two partial models. For a key that both have, `other` takes precedence."""
        return Model(
            self.arrays | other.arrays,
            self.tables | other.tables,
            self.notes + other.notes,
            self.backtest + other.backtest,
            self.metadata | other.metadata,
        )

    def find_non_finite(self) -> list[str]:
        """Return the names of the arrays and table columns that contain NaN or infinity."""
        arrays = {name: array for name, array in self.arrays.items() if array.dtype.kind == "f"}
        columns = [column for table in self.tables.values() for column in table if column.dtype.is_float()]
        array_names = [name for name, array in arrays.items() if not np.isfinite(array).all()]
        return array_names + [column.name for column in columns if not column.is_finite().all()]


@dataclass(frozen=True)
class Release:
    """A model with its release id."""

    id: str
    model: Model
