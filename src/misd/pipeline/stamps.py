"""Let a stage that loops over many outputs keep those whose inputs have not changed.

DVC reruns a whole stage, and such stages mark their outputs `persist`. Beside each output lies a
stamp of all that made it and of its own bytes, so a stale or damaged one is made again.
"""

import hashlib
import json
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from misd.checksums import sha256_of
from misd.files import write_text

_LIBRARIES = ("numpy", "scipy", "torch", "transformers", "open_clip_torch")


def libraries_behind(outputs: Iterable[Path]) -> dict[str, str]:
    """The versions that made these outputs, which need not be those installed now."""
    stamps = [stamp for output in outputs if (stamp := output.with_suffix(".stamp")).exists()]
    found = [json.loads(stamp.read_text().splitlines()[1]) for stamp in stamps]
    return {name: ", ".join(sorted({each[name] for each in found})) for name in _LIBRARIES}


class Stamp:
    def __init__(self, output: Path, settings: object, inputs: Iterable[Path]) -> None:
        self.output, self._file = output, output.with_suffix(".stamp")
        self._libraries = json.dumps({name: version(name) for name in _LIBRARIES})
        causes = [settings, [sha256_of(path) for path in inputs]]
        self._causes = hashlib.sha256(json.dumps(causes, sort_keys=True).encode()).hexdigest()

    def _text(self) -> str:
        return f"{self._causes} {sha256_of(self.output)}\n{self._libraries}\n"

    def is_fresh(self) -> bool:
        exists = self.output.exists() and self._file.exists()
        return exists and self._file.read_text(errors="replace") == self._text()

    def write(self) -> None:
        write_text(self._file, self._text())
