"""The files beside a method's file, which it may import, though two folders hold a `utils.py`."""

import sys
import time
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
    names = {entry.stem for entry in folder.iterdir()} - {"misd", "__main__"}
    loaded, outdated = set(), False
    for name, module in list(sys.modules.items()):
        if (top := name.partition(".")[0]) in names and getattr(module, "__file__", None):
            file = Path(str(module.__file__))
            for home in _last_used:
                if file == home / f"{top}.py" or file.is_relative_to(home / top):
                    loaded.add(top)
                    gone = home != folder or not file.exists()
                    outdated |= gone or file.stat().st_mtime > _last_used[folder]
    for name in [name for name in sys.modules if outdated and name.partition(".")[0] in loaded]:
        del sys.modules[name]
