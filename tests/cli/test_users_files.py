"""No output replaces what is the user's, and a killed run leaves nothing for good."""

import numpy as np
import pytest

from misd import MisdError
from misd.cli.options import check_output
from misd.cli.overwriting import refuse_to_replace_report
from misd.runtime.messages import plain_messages
from misd.storage.checksums import file_digest, sha256_of
from misd.storage.files import atomic, write_text
from tests.support.project import ROOT


def test_fit_replaces_no_image_labels_or_embeddings(refusal, folders, embeddings_file, tmp_path):
    (tmp_path / "labels.csv").write_text("Path;Label\ncolours/red/0.png;red\n")
    (folders / "notes").write_text("mine")
    (tmp_path / "epoch_1.pt").write_text("weights")
    for source, out, cause in [
        (folders, folders / "red/0.png", "is an image"),
        (tmp_path / "labels.csv", folders / "red/0.png", "is an image"),
        (folders, tmp_path / "labels.csv", "holds labels"),
        (folders, embeddings_file, "holds embeddings"),
        (folders, folders / "notes", "is a file of the input"),
        (folders, tmp_path / "epoch_1.pt", "weights"),
    ]:
        before = out.read_bytes()
        assert cause in refusal("fit", source, "--out", out)
        assert out.read_bytes() == before


def test_nor_do_the_other_commands(refusal, folders, tmp_path):
    np.savez(arrays := tmp_path / "mine.npz", x=[1])
    for name in ("paper.tex", "report.md"):
        (tmp_path / name).write_text("mine")
    assert "did not write" in refusal("embed", folders, "--out", arrays)
    assert "no table of" in refusal("versus", tmp_path, "a", "b", "--latex", tmp_path / "paper.tex")
    assert "not misd's report" in refusal("report", tmp_path)
    refuse_to_replace_report(ROOT / "paper_tables")
    check_output(next(ROOT.glob("paper_tables/tables/*.tex")))


def test_misd_replaces_its_own_outputs_until_they_hold_labels(misd, refusal, folders, tiny_siglip):
    fit = ["fit", folders, "--out", folders / "d", "--suspects", folders / "s.csv"]
    predict = ["predict", folders / "d", folders]
    predict += [f"--out={folders}/p.{kind}" for kind in ("csv", "jsonl", "html")]
    for command in 2 * [[*fit, "--backbone", tiny_siglip, "--method", "temperature"], predict]:
        assert misd(*command).returncode == 0
    (folders / "p.csv").write_text("path,prediction,label\nred/0.png,blue,red\n")
    assert "holds labels" in refusal(*predict)


def test_the_next_write_clears_what_a_killed_one_left(tmp_path):
    (tmp_path / ".p.csv.0123abcd.partial").write_text("killed")
    (other := tmp_path / ".p.csv.mine.partial").write_text("the user's")
    with atomic(tmp_path / "p.csv") as running:
        running.write_text("slow")
        write_text(tmp_path / "p.csv", "fast")
        assert set(tmp_path.iterdir()) == {running, other, tmp_path / "p.csv"}
    assert (tmp_path / "p.csv").read_text() == "slow"


def test_a_checksum_needs_no_cache(monkeypatch, embeddings_file):
    monkeypatch.setenv("MISD_CACHE", str(embeddings_file))
    assert file_digest(embeddings_file) == sha256_of(embeddings_file)


def test_running_out_of_memory_is_one_line(capsys):
    with pytest.raises(SystemExit), plain_messages():
        raise MemoryError("Unable to allocate 74.5 GiB")
    assert capsys.readouterr().err.startswith("error: out of memory (Unable to allocate 74.5 GiB)")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", "path,prediction,confidence,accept,zero_shot,error,correct\na,b,1,true,b,,1\n"),
        ("p.csv", "id,breed\na,pug\n"),
        ("p.csv", "cat\ndog\n"),
        ("p.jsonl", '{"path": "a.png", "breed": "pug"}\n'),
        ("p.html", "<!doctype html>\n<title>Mine</title>"),
        ("README.md", "Mine"),
        ("model.onnx", "weights"),
    ],
)
def test_only_what_misd_wrote_is_replaced(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(MisdError, match="choose another name"):
        check_output(tmp_path / name)


def test_the_outputs_of_the_first_release_are_misds_own(tmp_path):
    stored = ROOT / "tests/formats/v1"
    (tmp_path / "p.csv").write_text("path,prediction,confidence,accept,zero_shot,error\r\n")
    check_output(tmp_path / "p.csv")
    check_output(stored / "lmn.misd", embeddings=False)
    check_output(stored / "embeddings.npz")
    with pytest.raises(MisdError, match="is a detector"):
        check_output(stored / "lmn.misd")


def test_a_second_benchmark_leaves_the_users_report(misd, refusal, embeddings_file, tmp_path):
    run = ["benchmark", embeddings_file, "--methods", "zero-shot", "--shots", "2", "--no-report"]
    assert misd(*run, "--out", tmp_path / "b").returncode == 0
    (tmp_path / "b/report.md").write_text("mine")
    assert "not misd's report" in refusal(*run, "--out", tmp_path / "b")
