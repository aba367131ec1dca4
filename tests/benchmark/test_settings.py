"""Settings in brackets, sweeps, and methods that are given as classes or objects."""

import pandas as pd
import pytest

from misd import MisdError, run_benchmark
from misd.benchmark.specs import specs_of
from misd.methods.linear_probe import LinearProbe
from misd.methods.lmn import Lmn


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lmn(beta=0.3,lam=0.1)", {"lmn(beta=0.3,lam=0.1)": {"beta": 0.3, "lam": 0.1}}),
        (
            "lmn, lmn( per_dataset=false )",
            {"lmn": {}, "lmn( per_dataset=false )": {"per_dataset": False}},
        ),
        ("linear-probe(costs=(1,10))", {"linear-probe(costs=(1,10))": {"costs": (1, 10)}}),
        (
            "lmn(beta=[0.1,0.3],lam=[0.1,0.3])",
            {
                f"lmn(beta={b},lam={k})": {"beta": b, "lam": k}
                for b in (0.1, 0.3)
                for k in (0.1, 0.3)
            },
        ),
    ],
)
def test_an_entry_is_its_name_and_its_settings(text, expected):
    assert {spec.name: spec.settings for spec in specs_of(text)} == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lmn(beta=0.3", "brackets"),
        ("lmn(0.3)", "NAME=VALUE"),
        ("lmn(beta=[])", "NAME=VALUE"),
        ("lmn(beta=1,beta=2)", "NAME=VALUE|each once"),
        ("lmn(beta=print(1))", "NAME=VALUE"),
        ("lmn(betta=0.3)", "did you mean 'beta'"),
        ("lmn(epochs=many)", "epochs is 'many'"),
    ],
)
def test_a_faulty_entry_is_refused_with_its_cause(text, cause):
    with pytest.raises(MisdError, match=cause):
        specs_of(text)


def test_a_name_a_class_and_an_object_give_the_same_rows(embeddings):
    given = Lmn(epochs=3)
    methods = {"a": "lmn(epochs=3)", "b": given, "c": "linear-probe", "d": LinearProbe}
    auroc = run_benchmark(embeddings, methods=methods, seeds=2).groupby("method")["auroc"].agg(list)
    assert auroc["a"] == auroc["b"] != auroc["c"] == auroc["d"]
    assert vars(given) == vars(Lmn(epochs=3))
    assert [spec.name for spec in specs_of([given, Lmn, Lmn()])] == [
        "lmn(epochs=3)",
        "lmn #1",
        "lmn #2",
    ]


def test_an_auditor_and_its_classifier_share_a_fit_and_keep_their_rows(embeddings, monkeypatch):
    methods, fits, fit = ["linear-probe", "linear-probe-classifier"], [], LinearProbe.fit
    alone = [run_benchmark(embeddings, methods=[method], seeds=1) for method in methods]
    monkeypatch.setattr(LinearProbe, "fit", lambda *given: fits.append(1) or fit(*given))
    together = run_benchmark(embeddings, methods=methods, seeds=1)
    pd.testing.assert_frame_equal(together, pd.concat(alone, ignore_index=True))
    assert fits == [1]


def test_all_shots_are_the_whole_pool(embeddings_file, misd, tmp_path):
    options = ["--methods", "gda", "--seeds", 1, "--no-report", "--out", tmp_path / "out"]
    assert misd("benchmark", embeddings_file, "--shots", "4,all", *options).returncode == 0
    assert pd.read_csv(tmp_path / "out/metrics.csv")["fewest_shots"].tolist() == [4, 20]
