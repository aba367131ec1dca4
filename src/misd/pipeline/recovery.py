"""DVC writes two files of its own in place, and refuses to start once a kill has cut one short.

No stage can mend that, a params.yaml of the earlier form, or stale quotes,
so `./run` calls this first.
"""

import json
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from misd.pipeline.earlier_params import update_file
from misd.pipeline.layout import Layout
from misd.pipeline.params import Params, load_params
from misd.runtime.messages import plain_messages, say
from misd.storage.checksums import content_digest
from misd.storage.files import write_text


def mend_dvc_files(root: Path = Path()) -> None:
    busy, lock = root / ".dvc/tmp/rwlock", root / "dvc.lock"
    try:
        json.loads(busy.read_bytes() if busy.exists() else "{}")
    except ValueError:
        busy.unlink()  # it lists running processes, and nothing that lasts
    if lock.exists() and not _is_whole(lock):
        # An older lock file is safe: DVC reruns whatever differs from it.
        lock.replace(aside := root / ".dvc/tmp/dvc.lock.damaged")
        git = subprocess.run(["git", "show", "HEAD:./dvc.lock"], cwd=root, capture_output=True)
        if not git.returncode:
            write_text(lock, git.stdout.decode())
        say(f"warning: dvc.lock was damaged, and is now {aside}")


def forget_stale_quotes(params: Params) -> None:
    """DVC cannot watch the quoted results: in their own profile, that would be a cycle."""
    plan, quoted = Layout(params.profile).plan("evaluate"), params.grid.quote
    if quoted and plan.exists() and content_digest(Layout(quoted).results) not in plan.read_text():
        plan.unlink()


def _is_whole(lock: Path) -> bool:
    from dvc.schema import COMPILED_LOCKFILE_SCHEMA

    try:
        COMPILED_LOCKFILE_SCHEMA(YAML(typ="safe").load(lock))
    except Exception:  # the parser and the schema each raise their own kinds
        return False
    return True


if __name__ == "__main__":
    with plain_messages():
        mend_dvc_files()
        forget_stale_quotes(load_params(params := Path("params.yaml"), quietly=True))
        if kept := update_file(params):
            say(f"params.yaml was in its earlier form, which DVC cannot run; that is now {kept}")
