"""bf16 products in an fp32 tower. PyTorch emulates them where the CPU has no bf16."""

import pickle

import pytest
import torch
from torch.nn import functional

from misd.arrays import unit
from misd.encoders import bf16
from misd.encoders.embedder import Embedder
from misd.encoders.prompt_tuning.prompts import VisualPrompt
from tests.support import models
from tests.support.half_precision import emulated_half_precision
from tests.support.made_up import noise_images


def tiny_timm(folder):
    options = {"timm_model_name": "test_vit", "timm_pool": "token", "timm_proj": "linear"}
    return models.tiny_open_clip(folder, image_size=160, **options)


def cosines_to_fp32(embedder, folder):
    low, full = (
        unit(each.images(noise_images(3), 3, "noise"))
        for each in (embedder, Embedder(str(folder), precision="fp32"))
    )
    return (low * full).sum(1)


@pytest.mark.parametrize(
    "build",
    [models.tiny_siglip, models.tiny_clip, models.tiny_dinov2, models.tiny_open_clip, tiny_timm],
)
def test_products_are_in_bf16_and_the_sum_between_blocks_in_fp32(build, tmp_path):
    embedder, inside, between = Embedder(str(build(tmp_path)), precision="bf16"), set(), set()
    for block in bf16.blocks_of(embedder.encoder.image_tower):
        block.mlp.register_forward_hook(lambda _, __, out: inside.add(out.dtype))
        block.register_forward_hook(lambda _, __, out: between.add(out.dtype))
    cosines = cosines_to_fp32(embedder, tmp_path)
    assert (inside, between) == ({torch.bfloat16}, {torch.float32})
    assert 0.9999 < cosines.min() <= cosines.max() < 1


def test_a_tower_of_another_design_goes_to_bf16_whole(tmp_path):
    embedder = Embedder(str(models.tiny_resnet(tmp_path)), precision="bf16")
    assert cosines_to_fp32(embedder, tmp_path).min() > 0.999
    assert embedder.encoder.image_dtype == torch.bfloat16


@pytest.mark.parametrize("precision", ["bf16", "fp32"])
def test_an_embedder_in_use_can_be_pickled(tiny_siglip, precision):
    embedder, pictures = Embedder(str(tiny_siglip), None, precision), {b"": noise_images(1)[0]}
    expected = embedder.encode(pictures)[b""]
    assert (pickle.loads(pickle.dumps(embedder)).encode(pictures)[b""] == expected).all()


def test_a_visual_prompt_gets_the_gradient_that_it_would_in_fp32(tiny_siglip):
    pixels = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))

    def gradient(precision):
        encoder = Embedder(str(tiny_siglip), precision=precision).encoder
        prompt = VisualPrompt(encoder, torch.Generator().manual_seed(0))
        return torch.autograd.grad(prompt(pixels)[:, 0].sum(), prompt.vectors)[0].flatten()

    assert functional.cosine_similarity(gradient("bf16"), gradient("fp32"), 0) > 0.999


def test_the_benchmarks_emulation_rounds_as_pytorch_does():
    random = torch.Generator().manual_seed(0)
    x, weight, bias = (torch.randn(s, generator=random).bfloat16() for s in [(99, 64), (8, 64), 8])
    heads = torch.randn(3, 1, 2, 50, 64, generator=random).bfloat16()

    def products():
        return functional.linear(x, weight, bias), functional.scaled_dot_product_attention(*heads)

    with emulated_half_precision():
        ours = products()
    for emulated, own in zip(ours, products(), strict=True):
        assert (emulated == own).float().mean() > 0.9
