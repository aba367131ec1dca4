"""Let a stage that loops over many outputs keep those whose inputs have not changed.

DVC reruns a whole stage, and such stages mark their outputs `persist`. Beside each output lies a
stamp of all that made it and of its own bytes, so a stale or damaged one is made again.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from misd.pipeline.stage import keep_folder
from misd.storage.checksums import content_digest
from misd.storage.files import write_text
from misd.storage.libraries import libraries


def _stamp_of(output: Path) -> Path:
    return output.with_name(f"{output.name}.stamp")


def libraries_behind(outputs: Iterable[Path]) -> dict[str, str]:
    """The versions that made these outputs, which need not be those installed now."""
    stamps = [stamp for output in outputs if (stamp := _stamp_of(output)).exists()]
    found = [json.loads(stamp.read_text().splitlines()[1]) for stamp in stamps]
    return {name: ", ".join(sorted({each[name] for each in found})) for name in libraries()}


class Stamp:
    """The output, and each input, is a file or a folder."""

    def __init__(self, output: Path, settings: object, inputs: Iterable[Path]) -> None:
        self.output, self._file = output, _stamp_of(output)
        causes = [settings, [content_digest(path) for path in inputs]]
        self._causes = hashlib.sha256(json.dumps(causes, sort_keys=True).encode()).hexdigest()

    def _text(self) -> str:
        return f"{self._causes} {content_digest(self.output)}\n{json.dumps(libraries())}\n"

    def is_fresh(self) -> bool:
        exists = self.output.exists() and self._file.exists()
        return exists and self._file.read_text(errors="replace") == self._text()

    def write(self) -> None:
        write_text(self._file, self._text())


def stale(
    output: Callable[[str], Path],
    settings: Mapping[str, object],
    inputs: Callable[[str], Iterable[Path]] = lambda _: (),
) -> dict[str, Stamp]:
    """Of the names in `settings`, those whose output must be made, each with its stamp."""
    keep_folder(output("any"))
    stamps = {name: Stamp(output(name), own, inputs(name)) for name, own in settings.items()}
    return {name: stamp for name, stamp in stamps.items() if not stamp.is_fresh()}
