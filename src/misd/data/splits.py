"""What people call the splits of a dataset."""

import re

_NAME = "(?:seg|public|private|final)?(?:{})(?:set|data|dataset|split|images|imgs)?[0-9]*"
_POOL = re.compile(_NAME.format("train|training|trainval|val|valid|validation|dev"))
_TEST = re.compile(_NAME.format("test|testing|holdout|heldout|eval|evaluation"))


def is_test_split(name: str) -> bool:
    return bool(_TEST.fullmatch(_plain(name)))


def is_split(name: str) -> bool:
    return is_test_split(name) or bool(_POOL.fullmatch(_plain(name)))


def split_words(name: str) -> list[str]:
    """Those in a longer name, such as `cars_train` or `testLabels`."""
    return [word for word in _words(name) if is_split(word)]


def are_twin_splits(pool: str, test: str) -> bool:
    """As `cars_train` and `cars_test` are, and `freight_train` and `test_tube` are not."""
    words = _words(pool), _words(test)
    differ = [pair for pair in zip(*words, strict=False) if pair[0] != pair[1]]
    if len(words[0]) != len(words[1]) or len(differ) != 1:
        return False
    return bool(_POOL.fullmatch(differ[0][0]) and _TEST.fullmatch(differ[0][1]))


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+", name)]


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
