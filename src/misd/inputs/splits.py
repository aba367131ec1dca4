"""What people call the splits of a dataset."""

import re

_NAME = "(?:seg|public|private|final)?(?:{})(?:set|data|dataset|split|images|imgs)?[0-9]*"
_POOL = re.compile(_NAME.format("train|training|trainval|val|valid|validation|dev"))
_TEST = re.compile(_NAME.format("test|testing|holdout|heldout|eval|evaluation"))


def is_test_split(name: str) -> bool:
    return bool(_TEST.fullmatch(_plain(name)))


def is_split(name: str) -> bool:
    return is_test_split(name) or bool(_POOL.fullmatch(_plain(name)))


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
