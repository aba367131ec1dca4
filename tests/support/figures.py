from unittest.mock import patch

from misd.storage.files import write_text


def _write_stand_ins(_figure, *paths):
    for path in paths:
        write_text(path, "not rendered")


def unrendered_figures():
    """Figures are still built, but not rendered, which takes most of a report's time.

    A decorator or a context manager.
    """
    return patch("misd.report.style.save_figure", _write_stand_ins)
