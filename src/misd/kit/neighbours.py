"""The files beside a method's file, which it may import, though two folders hold a `utils.py`."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

_last_used: dict[Path, float] = {}


def make_importable(folder: Path) -> None:
    """Put it behind Python's own path, and ahead of the folders of other methods."""
    if folder in _last_used or str(folder) not in sys.path:
        _last_used.setdefault(folder, 0.0)
        others = [entry for entry in sys.path if Path(entry) in _last_used and entry != str(folder)]
        sys.path[:] = [entry for entry in sys.path if Path(entry) not in _last_used]
        sys.path += [str(folder), *others]
        _forget_outdated(folder)
        _last_used[folder] = time.time()


def _forget_outdated(folder: Path) -> None:
    """Its modules, if one was edited or a namesake from another method's folder is loaded."""
    loaded = list(_loaded_namesakes(folder))
    if any(home != folder or _changed(file, _last_used[folder]) for _, home, file in loaded):
        tops = {top for top, _, _ in loaded}
        for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
            del sys.modules[name]


def _loaded_namesakes(folder: Path) -> Iterator[tuple[str, Path, Path]]:
    """Top-level name, method's folder and file of each module named like something in `folder`."""
    names = {entry.stem for entry in folder.iterdir()} - {"misd", "__main__"}
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        if top not in names or not getattr(module, "__file__", None):
            continue
        file = Path(str(module.__file__))
        for home in _last_used:
            if file == home / f"{top}.py" or file.is_relative_to(home / top):
                yield top, home, file


def _changed(file: Path, since: float) -> bool:
    return not file.exists() or file.stat().st_mtime > since
