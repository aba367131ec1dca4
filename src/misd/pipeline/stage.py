"""What every stage script does around its own work."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from misd.pipeline.layout import Layout
from misd.runtime.messages import plain_messages

Plan = dict[str, Any]


def run_stage(main: Callable[[Plan, Layout], None]) -> None:
    """The one argument is the stage's plan, so it cannot use a parameter that DVC does not see."""
    with plain_messages():
        plan = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
        main(plan, Layout(plan["profile"]))


def keep_folder(output: Path) -> None:
    """A stage with nothing to do must still leave the folder of its outputs, and not empty."""
    output.parent.mkdir(parents=True, exist_ok=True)
    (output.parent / ".keep").touch()
