"""The real architectures, a few thousand weights large and random."""

import json
import string

_TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
_TOWER |= {"num_attention_heads": 2}
_SIZE = {"height": 16, "width": 16}


def _save_tokenizer(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    letters = [*string.ascii_lowercase, *string.digits]
    pieces = ["<pad>", "<unk>", "the", "and", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = Tokenizer(models.WordPiece({p: i for i, p in enumerate(pieces)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(folder)


def tiny_siglip(folder, seed=0):
    import torch
    import transformers

    torch.manual_seed(seed)
    config = transformers.SiglipConfig(
        text_config=_TOWER | {"vocab_size": 80, "bos_token_id": None, "eos_token_id": None},
        vision_config=_TOWER | {"image_size": 16, "patch_size": 8},
    )
    model = transformers.SiglipModel(config)
    model.logit_scale.data.fill_(4)
    model.save_pretrained(folder)
    transformers.SiglipImageProcessor(size=_SIZE).save_pretrained(folder)
    _save_tokenizer(folder)
    return folder


def tiny_dinov2(folder):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.Dinov2Config(**_TOWER, image_size=16, patch_size=8)
    transformers.Dinov2Model(config).save_pretrained(folder)
    processor = transformers.BitImageProcessor(size={"shortest_edge": 16}, crop_size=_SIZE)
    processor.save_pretrained(folder)
    return folder


def tiny_open_clip(folder, seed=0, **vision):
    import open_clip
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    config = {
        "embed_dim": 32,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 16, "layers": 1, "width": 64, "patch_size": 8} | vision,
        "text_cfg": {"context_length": 32, "width": 16, "heads": 2, "layers": 1},
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return folder


def tiny_resnet(folder):
    return tiny_open_clip(folder, image_size=32, layers=[1, 1, 1, 1], width=8)


def tiny_clip(folder):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.CLIPConfig(
        text_config=_TOWER | {"vocab_size": 80, "bos_token_id": None, "eos_token_id": 0},
        vision_config=_TOWER | {"image_size": 16, "patch_size": 8},
        projection_dim=32,
    )
    transformers.CLIPModel(config).save_pretrained(folder)
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=_SIZE)
    processor.save_pretrained(folder)
    _save_tokenizer(folder)
    return folder
