"""Versioned `.npz` files: no pickle, the same bytes for the same arrays, and a limit on size."""

import struct
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from misd.errors import MisdError, one_line
from misd.runtime.hardware import require_memory
from misd.storage.files import PathLike, atomic

MAX_BYTES = 32 << 30
_WORTH_MAPPING = 16 << 20


def write_archive(
    path: PathLike, arrays: Mapping[str, Any], version: int, compress: bool = False
) -> None:
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for key, value in {"format_version": version, **arrays}.items():
            info = zipfile.ZipInfo(f"{key}.npy")
            info.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            with archive.open(info, "w", force_zip64=True) as entry:
                npy.write_array(entry, np.asarray(value), allow_pickle=False)


def read_archive(
    path: PathLike,
    newest_version: int,
    only: Collection[str] | None = None,
    mapped: tuple[str, ...] = (),
) -> dict[str, NDArray[Any]]:
    """Every array of the file, or `only` some. One without `format_version` is version 1.

    A large array whose key starts with one of `mapped` stays on disk until its rows are used.
    """
    arrays = {}
    with _opened(path) as archive:
        entries = {e.filename[:-4]: e for e in archive.infolist() if e.filename.endswith(".npy")}
        wanted = [key for key in entries if only is None or key in (*only, "format_version")]
        on_disk = [key for key in wanted if key.startswith(mapped) and _can_be_mapped(entries[key])]
        size = sum(entries[key].file_size for key in wanted if key not in on_disk)
        if size > MAX_BYTES:
            raise MisdError(f"it unpacks to more than {MAX_BYTES >> 30} GiB; split the data")
        require_memory(size, "unpacking it", "split the data")
        for key in wanted:
            with archive.open(entries[key]) as content:
                shape, by_column, dtype = _read_header(content, entries[key])
                if key in on_disk:
                    start = _start_of(entries[key], path) + content.tell()
                    arrays[key] = np.memmap(path, dtype, "r", start, shape, "CF"[by_column])  # type: ignore[call-overload]
                    continue
                content.seek(0)
                arrays[key] = npy.read_array(content, allow_pickle=False)
    version = arrays.pop("format_version", np.array(1))
    if version.size != 1 or version.dtype.kind not in "iu" or version.item() < 1:
        raise MisdError(f"{path}: format_version must be a whole number from 1")
    if version.item() > newest_version:
        raise MisdError(
            f"{path} has format version {version.item()}, newer than the {newest_version} that "
            "this misd reads; upgrade misd"
        )
    return arrays


def keys_of(path: PathLike) -> set[str]:
    with _opened(path) as archive:
        return {name.removesuffix(".npy") for name in archive.namelist()}


def read_rows(
    path: PathLike, key: str, block: int, may_be_flat: bool = False
) -> Iterator[NDArray[Any]]:
    """One matrix, a block of rows at a time, so that its size does not matter."""
    with _opened(path) as archive:
        if f"{key}.npy" not in archive.namelist():
            raise MisdError(f"it lacks {key}")
        with archive.open(entry := archive.getinfo(f"{key}.npy")) as content:
            shape, by_column, dtype = _read_header(content, entry)
            shape = (*shape, 1) if may_be_flat and len(shape) == 1 else shape
            if len(shape) != 2 or not prod(shape):
                raise MisdError(f"{key} must be a matrix, one row per vector, not of shape {shape}")
            if by_column:  # its rows are scattered all over the file
                whole = np.frombuffer(content.read(), dtype).reshape(shape, order="F")
                yield from (whole[start : start + block] for start in range(0, len(whole), block))
            while part := content.read(block * shape[1] * dtype.itemsize):
                yield np.frombuffer(part, dtype).reshape(-1, shape[1])


def _can_be_mapped(entry: zipfile.ZipInfo) -> bool:
    return entry.compress_type == zipfile.ZIP_STORED and entry.file_size >= _WORTH_MAPPING


def _start_of(entry: zipfile.ZipInfo, path: PathLike) -> int:
    """After its local header: 30 bytes, which end in the lengths of two fields that follow."""
    with open(path, "rb") as file:
        file.seek(entry.header_offset + 26)
        return entry.header_offset + 30 + int(sum(struct.unpack("<2H", file.read(4))))


@contextmanager
def _opened(path: PathLike) -> Iterator[zipfile.ZipFile]:
    if not Path(path).is_file():
        raise MisdError(f"{path}: no such file")
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except MisdError as error:
        raise MisdError(f"{path}: {error}") from error
    except MemoryError as error:
        raise MisdError(f"{path} does not fit this machine's memory; split the data") from error
    except Exception as error:  # zipfile, zlib and numpy's header parser each raise their own
        raise MisdError(
            f"{path}: not a whole .npz file ({one_line(error)}); it may be cut off, so save or "
            "copy it again"
        ) from error


def _read_header(
    content: IO[bytes], entry: zipfile.ZipInfo
) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    short_header = npy.read_magic(content) == (1, 0)
    read_header = npy.read_array_header_1_0 if short_header else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(content)
    if dtype.hasobject:
        raise MisdError(
            f"{entry.filename[:-4]} holds pickled objects, which could run code; save it as "
            "numbers or as text, such as numpy.array(names, dtype=str)"
        )
    if prod(shape) * max(dtype.itemsize, 1) > entry.file_size:
        raise EOFError(f"{entry.filename} is shorter than its shape")
    return shape, by_column, dtype
