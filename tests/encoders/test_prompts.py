"""The shortcuts of a text prompt, against the model's own pass over whole texts."""

import json

import pytest
import torch
from torch.nn.functional import cosine_similarity

from misd import MisdError
from misd.encoders.embedder import Embedder
from misd.encoders.prompt_tuning import causal_text
from misd.encoders.prompt_tuning.prompts import TextPrompt, VisualPrompt, with_half_text
from tests.support import models

NAMES = ["x", "a b c", "", "ox", "far too long " * 5, "b a"]


def loaded(folder):
    return Embedder(str(folder), precision="fp32", cache=False).encoder


def open_clip_with(folder, **parts):
    import open_clip
    from safetensors.torch import save_file

    path = models.tiny_open_clip(folder) / "open_clip_config.json"
    config = json.loads(path.read_text())["model_cfg"]
    config |= {name: config[name] | part for name, part in parts.items()}
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    path.write_text(json.dumps({"model_cfg": config}))
    return loaded(folder)


@pytest.fixture(scope="module", params=["siglip", "clip", "open_clip", "open_clip, both ways"])
def encoder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    if "," in request.param:
        return open_clip_with(folder, text_cfg={"no_causal_mask": True})
    return loaded(getattr(models, f"tiny_{request.param}")(folder))


def whole_texts(prompt, vectors, names):
    def insert(_layer, _tokens, embedded):
        return embedded.index_copy(1, prompt.positions, vectors.expand(len(names), -1, -1))

    with prompt.encoder.token_embedding.register_forward_hook(insert):
        tokens = prompt.encoder.tokenize(["the " * 16 + name for name in names])
        return prompt.encoder.encode_tokens(tokens)


def gradient(features, vectors):
    return torch.autograd.grad(features.sin().sum(), vectors)[0].flatten()


def test_stacked_prompts_give_the_features_and_gradients_of_whole_texts(encoder, monkeypatch):
    monkeypatch.setattr(causal_text, "_NAME_TOKENS_A_ROW", 16)
    prompt = TextPrompt(encoder, torch.Generator().manual_seed(0))
    vectors = torch.stack([prompt.vectors, -prompt.vectors.flip(0)])
    names = [NAMES, ["q", *NAMES[:0:-1]]]
    ours = prompt.stacked(vectors, names)
    plain = torch.stack([whole_texts(prompt, *pair) for pair in zip(vectors, names, strict=True)])
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    assert cosine_similarity(gradient(ours, vectors), gradient(plain, vectors), 0) > 0.99999


def test_a_causal_tower_reads_the_prompt_once_and_names_are_tokenised_once(tmp_path, monkeypatch):
    encoder, read = loaded(models.tiny_open_clip(tmp_path)), []
    prompt = TextPrompt(encoder, torch.Generator())
    encoder.model.transformer.register_forward_pre_hook(lambda _, x: read.append(x[0].shape[:2]))
    prompt(list("abc"))
    monkeypatch.setattr(encoder, "tokenize", None)
    prompt(list("cba"))
    assert read == [(1, 24)] * 2  # the start, 16 vectors, two tokens a name, and one to align


def test_half_precision_keeps_the_gradient_and_leaves_the_encoder_alone(encoder):
    gradients = []
    for each in (half := with_half_text(encoder), encoder):
        prompt = TextPrompt(each, torch.Generator().manual_seed(0))
        gradients.append(gradient(prompt(NAMES), prompt.vectors))
    assert cosine_similarity(*gradients, 0) > 0.999
    assert not torch.equal(*gradients)
    assert {weight.dtype for weight in encoder.model.parameters()} == {torch.float32}
    assert {weight.dtype for weight in half.image_tower.parameters()} == {torch.float32}


def test_a_visual_prompt_enters_a_vision_transformer_from_timm(tmp_path):
    vision = {"timm_model_name": "test_vit", "image_size": 32, "timm_pool": "token"}
    prompt = VisualPrompt(open_clip_with(tmp_path, vision_cfg=vision), torch.Generator())
    assert gradient(prompt(torch.randn(2, 3, 32, 32)), prompt.vectors).all()


def test_a_visual_prompt_on_a_resnet_is_refused(tmp_path):
    resnet = open_clip_with(tmp_path, vision_cfg={"layers": [1] * 4, "width": 4, "image_size": 32})
    with pytest.raises(MisdError, match="needs a plain vision transformer"):
        VisualPrompt(resnet, torch.Generator())
