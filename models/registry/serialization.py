"""The model file format: a zip archive of JSON, numpy arrays and Arrow tables, without pickle."""

import io
import zipfile

import msgspec
import numpy as np
import polars as pl

from models.registry.artifact import Model
from streams.common.errors import StateError

FORMAT_VERSION = 1


def serialize_model(model: Model) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        header = {"format": FORMAT_VERSION, "notes": model.notes, "backtest": model.backtest, "facts": model.metadata}
        archive.writestr("model.json", msgspec.json.encode(header))
        for name, array in model.arrays.items():
            with archive.open(f"arrays/{name}", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
        for name, table in model.tables.items():
            archive.writestr(f"tables/{name}", table.write_ipc(None, compression="lz4").getvalue())
    return buffer.getvalue()


def deserialize_model(data: bytes) -> Model:
    """Decode a model file. Raise `StateError` if `data` is corrupt or has a newer format version."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            header = msgspec.json.decode(archive.read("model.json"))
            if (version := header["format"]) > FORMAT_VERSION:
                raise StateError(f"the model has format {version} and this cobuy reads {FORMAT_VERSION}; upgrade cobuy")
            model = Model(notes=header["notes"], backtest=header["backtest"], metadata=header["facts"])
            for member in archive.namelist():
                directory, _, name = member.partition("/")
                if directory == "arrays":
                    model.arrays[name] = np.load(archive.open(member), allow_pickle=False)
                elif directory == "tables":
                    model.tables[name] = pl.read_ipc(io.BytesIO(archive.read(member)))
            return model
    except (zipfile.BadZipFile, KeyError) as error:
        raise StateError(f"the model file is damaged, or is not a cobuy model ({error})") from None
