import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support import models
from tests.support.made_up import colour_folders, made_up_embeddings
from tests.support.project import ROOT

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    # Shrinking a failure only slows the mutation tester down.
    phases=[Phase.generate] if "MUTANT_UNDER_TEST" in os.environ else list(Phase),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_USERS_CACHE = os.environ.get("MISD_CACHE", "")
# The tests expect a CPU's precision and batches, so they see a GPU only on request.
if not os.environ.get("MISD_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def _own_state(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("MISD_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("MISD_JOBS", "1")
    monkeypatch.setenv("MISD_SCHEDULER", "")
    monkeypatch.delenv("MISD_LOCAL_COPIES", raising=False)
    monkeypatch.delenv("MISD_SHIPPED", raising=False)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("MISD_TEST_DATA", "")
    if not folder or not Path(folder).is_dir():
        pytest.skip("MISD_TEST_DATA names no folder of real images and CLIP embeddings")
    return Path(folder)


@pytest.fixture(scope="session")
def shipped():
    """Real SigLIP embeddings, by dataset."""
    from misd import Embeddings

    return cache(lambda dataset: Embeddings.load(ROOT / f"embeddings/siglip-b16-{dataset}.npz"))


@pytest.fixture(scope="session")
def _siglip():
    from misd import MisdError
    from misd.encoders.embedder import Embedder

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MISD_CACHE", _USERS_CACHE)
        try:
            return Embedder("siglip-b16")
        except MisdError as error:
            pytest.skip(str(error))


@pytest.fixture
def siglip(_siglip, monkeypatch):
    """The real weights, with the user's own cache, since encoding is slow."""
    monkeypatch.setenv("MISD_CACHE", _USERS_CACHE)
    return _siglip


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    return models.tiny_siglip(tmp_path_factory.mktemp("tiny-siglip"))


@pytest.fixture
def embeddings():
    return made_up_embeddings()


@pytest.fixture
def embeddings_file(embeddings, tmp_path):
    embeddings.save(tmp_path / "made-up.npz")
    return tmp_path / "made-up.npz"


@pytest.fixture
def folders(tmp_path):
    return colour_folders(tmp_path / "colours")


@pytest.fixture
def misd(capsys):
    """Runs the command in this process."""
    from subprocess import CompletedProcess

    from misd.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        return CompletedProcess(arguments, status, *capsys.readouterr())

    return run


@pytest.fixture
def refusal(misd):
    """Runs a command that must fail in one line, and gives that line."""

    def run(*arguments):
        done = misd(*arguments)
        assert done.returncode
        [line] = done.stderr.splitlines()
        assert line.startswith("error: ")
        return line

    return run


@pytest.fixture(scope="session")
def browser():
    import shutil

    from playwright.sync_api import Error, sync_playwright

    installed = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    with sync_playwright() as playwright:
        try:
            launched = playwright.chromium.launch(executable_path=installed)
        except Error:
            if os.environ.get("MISD_TEST_NEEDS_BROWSER"):
                raise
            pytest.skip("no Chromium; install it, or run: playwright install chromium")
        yield launched
        launched.close()
