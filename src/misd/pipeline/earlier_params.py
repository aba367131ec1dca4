"""A params.yaml of the earlier form, whose switch was `run: *NAME`, a YAML alias."""

import io
import json
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from misd.errors import MisdError
from misd.storage.files import write_text


def is_earlier(values: Any) -> bool:
    return isinstance(values, dict) and "run" in values


def updated(values: dict[str, Any]) -> dict[str, Any]:
    """The same grid, with each profile under its name and no value in two places."""
    rest = json.loads(json.dumps(values, default=str))
    try:
        profiles = [*rest.pop("profiles", {}).values(), run := rest.pop("run")]
        switch = rest.pop("profile", run["name"])
        return {"profile": switch, "profiles": {each.pop("name"): each for each in profiles}} | rest
    except (AttributeError, KeyError, TypeError) as error:
        raise MisdError(
            "params.yaml has a `run` that is no profile; choose one as in `profile: quick`"
        ) from error


def update_file(path: Path) -> Path | None:
    """Gives where the earlier file is kept, or None if there was nothing to do."""
    yaml, text = YAML(typ="safe"), io.StringIO()
    if not is_earlier(values := yaml.load(path)):
        return None
    yaml.default_flow_style, yaml.representer.sort_base_mapping_type_on_output = False, False
    yaml.dump(updated(values), text)
    if (kept := path.with_name(f"{path.name}.old")).exists():
        raise MisdError(f"{kept} is in the way of a copy of {path}; move it")
    kept.write_bytes(path.read_bytes())
    write_text(path, text.getvalue())
    return kept
