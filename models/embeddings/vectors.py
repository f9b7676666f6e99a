"""Trained item vectors and their form in a release. Does not import torch."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.registry.artifact import Model


@dataclass(frozen=True)
class Embeddings:
    """`inputs[a] @ outputs[b]` scores item b as a complement of item a.

    The last dimension holds popularity: it is 1 in `inputs`, and b's scaled log popularity in `outputs`.
    """

    item_ids: pl.Series  # [item] sorted
    inputs: NDArray[np.float32]  # [item, dimension]
    outputs: NDArray[np.float32]  # [item, dimension]

    def to_model(self) -> Model:
        return Model(
            arrays={"inputs": self.inputs, "outputs": self.outputs},
            tables={"embedded_items": pl.DataFrame({"item_id": self.item_ids})},
        )

    @classmethod
    def from_model(cls, model: Model) -> Self:
        return cls(model.tables["embedded_items"]["item_id"], model.arrays["inputs"], model.arrays["outputs"])
