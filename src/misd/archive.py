"""Versioned `.npz` files: no pickle, the same bytes for the same arrays, and a limit on size."""

import zipfile
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from misd.errors import MisdError, one_line
from misd.files import PathLike, atomic

MAX_BYTES = 32 << 30


def write_archive(path: PathLike, arrays: Mapping[str, Any], version: int) -> None:
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for key, value in {"format_version": version, **arrays}.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as entry:
                npy.write_array(entry, np.asarray(value), allow_pickle=False)


def read_archive(path: PathLike, newest_version: int) -> dict[str, NDArray[Any]]:
    """Every array of the file. One without `format_version` is taken as version 1."""
    if not Path(path).is_file():
        raise MisdError(f"{path}: no such file")
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
            if sum(entry.file_size for entry in entries) > MAX_BYTES:
                raise MisdError(f"it unpacks to more than {MAX_BYTES >> 30} GiB; split the data")
            arrays = {}
            for entry in entries:
                with archive.open(entry) as content:
                    arrays[entry.filename[:-4]] = _read_array(content, entry)
    except MisdError as error:
        raise MisdError(f"{path}: {error}") from error
    except Exception as error:  # zipfile, zlib and numpy's header parser each raise their own
        raise MisdError(
            f"{path}: not a whole .npz file ({one_line(error)}); it may be cut off, so save or "
            "copy it again"
        ) from error
    version = arrays.pop("format_version", np.array(1))
    if version.size != 1 or version.dtype.kind not in "iu" or version.item() < 1:
        raise MisdError(f"{path}: format_version must be a whole number from 1")
    if version.item() > newest_version:
        raise MisdError(
            f"{path} has format version {version.item()}, newer than the {newest_version} that "
            "this misd reads; upgrade misd"
        )
    return arrays


def _read_array(content: IO[bytes], entry: zipfile.ZipInfo) -> NDArray[Any]:
    short_header = npy.read_magic(content) == (1, 0)
    read_header = npy.read_array_header_1_0 if short_header else npy.read_array_header_2_0
    shape, _, dtype = read_header(content)
    if dtype.hasobject:
        raise MisdError(
            f"{entry.filename[:-4]} holds pickled objects, which could run code; save it as "
            "numbers or as text, such as numpy.array(names, dtype=str)"
        )
    if prod(shape) * dtype.itemsize > entry.file_size:
        raise EOFError(f"{entry.filename} is shorter than its shape")
    content.seek(0)
    return npy.read_array(content, allow_pickle=False)
