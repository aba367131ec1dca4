"""A baseline that is a separate program."""

import numpy as np
import pytest

from misd import MisdError, check_method, run_benchmark
from misd.kit.registry import find_method, make_method
from tests.support.docs import code_blocks
from tests.support.made_up import task_of


@pytest.fixture
def program(tmp_path):
    def write(text):
        (path := tmp_path / "mine.sh").write_text(text)
        path.chmod(0o755)
        return str(path)

    return write


def scores_of(path, embeddings):
    return make_method(path).fit(task_of(embeddings)).score(embeddings.test[:2])


def test_the_pages_example_conforms_and_gives_what_it_says(program, embeddings):
    path, task, test = (
        program(code_blocks("docs/new-method.md")[7]),
        task_of(embeddings),
        embeddings.test,
    )
    check_method(path)
    given, right = (np.bincount(task.shots.prediction, w, 5) for w in (None, task.correct))
    expected = ((right + 1) / (given + 2))[test.prediction] + test.logits.max(1) / 1000
    np.testing.assert_allclose(make_method(path).fit(task).score(test).score, expected, 1e-5)


def test_it_is_handed_the_documented_files_alone(program, embeddings, tmp_path):
    listing = tmp_path / "listing"
    scores_of(
        program(f'#!/bin/sh\nls $1 >{listing}\nprintf "score\\n1\\n2" >$1/scores.csv'), embeddings
    )
    both = [f"{of}{name}" for of in ("", "shot_") for name in ("features", "logits", "predictions")]
    names = {file.split(".")[0] for file in listing.read_text().split()}
    assert names == {*both, "shot_labels", "text_features", "task"}


@pytest.mark.parametrize(
    "written",
    [
        r"score,prediction\n0.5,3\n-1e2,0\n",
        r"\357\273\277Score, Prediction\r\n0.5, 3.0\r\n-100, 0\r\n\r\n",
        r'"","score","prediction"\n"1",0.5,3\n"2",-100,0',  # R's write.csv
        r"score\tprediction\n0.5\t3\n-100\t0\n",
    ],
)
def test_scores_read_as_languages_write_them(program, embeddings, written):
    scores = scores_of(program(f"#!/bin/sh\nprintf '{written}' >$1/scores.csv"), embeddings)
    assert (list(scores.score), list(scores.prediction)) == ([0.5, -100], [3, 0])


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("#!/bin/sh\ntrue", "wrote no scores.csv"),
        ("#!/bin/sh\r\ntrue", "must end in LF"),
        ("#!/bin/sh\nprintf '1\\n2' >$1/scores.csv", "its scores.csv needs a header"),
        ("#!/bin/sh\nprintf 'score\\n0,53\\n0,25' >$1/scores.csv", "line 2.*decimal comma"),
        ("#!/bin/sh\nprintf 'score\\n2' >$1/scores.csv", "1 rows for 2 images"),
        ("#!/bin/sh\nprintf 'score\\nhigh\\n2' >$1/scores.csv", "must hold numbers"),
        ("#!/bin/sh\nprintf 'score,prediction\\n1,5\\n2,0' >$1/scores.csv", "from 0 to 4"),
    ],
)
def test_a_fault_is_named(program, embeddings, script, cause):
    with pytest.raises(MisdError, match=cause):
        scores_of(program(script), embeddings)


def test_a_crash_costs_only_its_own_rows_and_shows_its_last_words(program, embeddings, capsys):
    path = program("#!/bin/sh\necho out of luck >&2; exit 3")
    with pytest.warns(match="ended with status 3"):
        runs = run_benchmark(embeddings, methods=[path, "zero-shot"], seeds=1)
    assert list(runs["status"]) == ["failed", "ok"] and "out of luck" in capsys.readouterr().err


def test_a_file_that_cannot_run_is_told_how(tmp_path):
    (tmp_path / "mine.R").write_text("")
    with pytest.raises(MisdError, match=r"chmod \+x"):
        find_method(str(tmp_path / "mine.R"))
