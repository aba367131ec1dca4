"""Find the image files in folders, and pass over what operating systems and notebooks leave."""

import os
from collections.abc import Container, Iterator
from pathlib import Path

from misd.data.images import MAX_IMAGE_BYTES, looks_like_image, warn_of_frames
from misd.errors import MisdError, warn

# SVG and the like are listed so that they are reported as unreadable, not passed over.
_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}
_SUFFIXES |= {".ppm", ".pgm", ".pbm", ".jp2", ".heic", ".heif", ".hif"}
_SUFFIXES |= {".jxl", ".svg", ".dng", ".cr2", ".dcm"}
_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "__pycache__"}
_LITTER |= {"$recycle.bin", "system volume information", "@eadir"}


def entries(folder: Path) -> list[Path]:
    """What a person would say is in the folder, sorted."""
    return [
        folder / name
        for name in sorted(os.listdir(folder))
        if not (name.startswith((".", "~$")) or name.lower() in _LITTER)
        if not name.endswith("Zone.Identifier")
    ]


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def is_image(path: Path) -> bool:
    return has_image_suffix(path) or (path.is_file() and looks_like_image(path))


def find_images(*places: Path, beside: Container[str] = ()) -> list[Path]:
    """Named files as they are, and the images under named folders, however deep.

    Other files are warned of, but for those whose names are expected `beside` the images.
    """
    found, others = list[Path](), list[Path]()
    for place in places:
        if not place.is_dir():
            found.append(place)
            continue
        for path in _walk(place, frozenset()):
            if path.name not in beside:
                (found if is_image(path) else others).append(path)
    if others:
        message = f"passed over {len(others)} file(s) that are no images, such as {others[0]}"
        warn(message)
    return found


def holds_images(folder: Path) -> bool:
    return any(map(is_image, _walk(folder, frozenset())))


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) not in above:  # a link may lead back up
        for path in entries(folder):
            yield from _walk(path, above | {real}) if path.is_dir() else [path]


def read_image(path: Path) -> bytes | MisdError:
    """The file's content, or the reason why there is none."""
    try:
        if not path.is_file():
            return MisdError("no such file")
        if path.stat().st_size > MAX_IMAGE_BYTES:
            return MisdError(f"larger than {MAX_IMAGE_BYTES >> 30} GiB; scale it down")
        content = path.read_bytes()
    except OSError as error:
        return MisdError(error.strerror)
    warn_of_frames(path, content)
    return content
