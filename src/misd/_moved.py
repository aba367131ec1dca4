"""Released import paths whose modules have moved. Each still gives the very same module."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_ROOMS = {
    "storage": "archive checksums files state",
    "runtime": "defaults messages parallel progress backbones.hardware",
    "kit": "conformance registry scaffold",
    "datasets": "sampling data.catalog data.coop_features data.download data.git_source "
    "data.mlxtend_source",
    "inputs": "data.class_list data.collection data.hub_source data.image_files data.image_set "
    "data.images data.names data.own_data data.pictures data.score_table data.spreadsheet",
    "backbones": "tuning.prompts",
    "benchmark": "results",
    "pipeline": "standalone",
}
MOVED = {
    f"misd.{old}": f"misd.{room}.{old.rpartition('.')[2]}"
    for room, names in _ROOMS.items()
    for old in names.split()
} | {"misd.learning.opinion_pool": "misd.learning.opinion_weights"}
EMPTIED = "misd.data"


class OldPaths(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_old = name in MOVED or name == EMPTIED
        return ModuleSpec(name, self, is_package=name == EMPTIED) if is_old else None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in MOVED:
            sys.modules[module.__name__] = import_module(MOVED[module.__name__])
