import numpy as np
import pytest
import torch

from misd.data.sampling import draw_ranks
from misd.encoders.embed import embed
from misd.encoders.embedder import Embedder
from misd.encoders.prompt_tuning import tune
from misd.encoders.prompt_tuning.budget import KINDS, Budget
from misd.encoders.prompt_tuning.prompts import TextPrompt
from tests.support import models
from tests.support.made_up import hub_folder, own_dataset


@pytest.fixture(scope="module", params=["siglip", "open_clip"])
def model(request, tmp_path_factory):
    return str(getattr(models, f"tiny_{request.param}")(tmp_path_factory.mktemp("model")))


def assert_a_prompt_of_real_words_equals_those_words(encoder):
    prompt, tokens = TextPrompt(encoder, torch.Generator()), encoder.tokenize(["and " * 16 + "x"])
    prompt.vectors = encoder.token_embedding(tokens.to(encoder.device))[0, prompt.positions]
    torch.testing.assert_close(prompt(["x"]), encoder.encode_tokens(tokens))


def test_a_text_prompt_stands_where_words_would(model):
    assert_a_prompt_of_real_words_equals_those_words(Embedder(model, precision="fp32").encoder)


@pytest.mark.slow
def test_so_it_does_with_siglips_own_tokeniser(siglip):
    assert_a_prompt_of_real_words_equals_those_words(siglip.encoder)


@pytest.mark.parametrize("kind", KINDS)
def test_tuning_lowers_its_loss_and_changes_only_its_own_side(model, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(tune, "WEIGHT_DECAY", 0)
    monkeypatch.setattr(tune, "LEARNING_RATE", 100 if kind == "visual-prompt" else 0.02)
    images = own_dataset(hub_folder(tmp_path, {"train": 16, "test": 8}, list("wxyz")))
    embedder = Embedder(model, precision="fp32")
    base, budget = embed(images, embedder), Budget(epochs=5, warm_up_epochs=1, nouns_searched=6)
    job = tune.TuningJob(kind, 0, draw_ranks(base, 1)[0])
    [(_, tuned)] = tune.tune_all(embedder, images, base, budget, [job], 4)
    losses = tuned.provenance["tuning_loss"]
    assert losses[-1] < losses[0]
    assert np.array_equal(tuned.text_features, base.text_features) == (kind == "visual-prompt")
    assert np.array_equal(tuned.test_features, base.test_features) == (kind != "visual-prompt")
    assert len(tuned.train_labels) == 8
