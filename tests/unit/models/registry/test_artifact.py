import io
import zipfile

import numpy as np
import polars as pl
import pytest

from models.registry.artifact import Model
from models.registry.serialization import deserialize_model, serialize_model
from streams.common.errors import StateError


def build_model(value):
    arrays, tables = {"a": np.full(3, value, np.float32)}, {"t": pl.DataFrame({"x": [value]})}
    return Model(arrays, tables, ["note"], [{"method": "cobuy"}], {"value": value})


def test_serialization_round_trips():
    model = deserialize_model(serialize_model(build_model(2.5)))
    assert (model.arrays["a"].tolist(), model.tables["t"].rows()) == ([2.5] * 3, [(2.5,)])
    assert (model.notes, model.backtest, model.metadata) == (["note"], [{"method": "cobuy"}], {"value": 2.5})


def test_non_finite_values_are_found_in_arrays_and_tables():
    assert build_model(float("nan")).find_non_finite() == ["a", "x"]
    assert build_model(1.0).find_non_finite() == []


def test_merge_keeps_both_models_and_prefers_the_right_operand():
    merged = build_model(1.0) | Model(arrays={"b": np.zeros(1)}, notes=["other"], metadata={"value": 2})
    assert (list(merged.arrays), list(merged.tables)) == (["a", "b"], ["t"])
    assert (merged.notes, merged.metadata) == (["note", "other"], {"value": 2})


def test_newer_format_is_rejected():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("model.json", '{"format": 2}')
    with pytest.raises(StateError, match="upgrade cobuy"):
        deserialize_model(buffer.getvalue())


def test_truncated_file_is_reported_as_damaged():
    with pytest.raises(StateError, match="damaged"):
        deserialize_model(serialize_model(build_model(1.0))[:-30])
