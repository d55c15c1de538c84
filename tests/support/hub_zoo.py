"""Saves tiny models of transformers and timm with seeded random weights: `python hub_zoo.py FOLDER`.

NAME/PART.npz holds an input of a part, and what the library itself computes from it.
"""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers

SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


class Towers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.picture, self.text = (
            torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Dropout()),
            torch.nn.Linear(2, 4),
        )

    def encode_image(self, image):
        return self.picture(image).mean((2, 3))

    def forward(self, image, text):
        return self.encode_image(image) @ self.text(text).T


def keep(path, inputs, **outputs):
    np.savez(path, **{f"in {name}": each for name, each in inputs.items()}, **outputs)


def save_whisper(folder):
    sides = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in (("layers", 1), ("ffn_dim", 16))}
    sides |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0)
    sizes = {"vocab_size": 9, "d_model": 16, "num_mel_bins": 6, "max_source_positions": 10, "init_std": 0.2}
    config = transformers.WhisperConfig(**sides, **tokens, **sizes, begin_suppress_tokens=None)
    model, features = transformers.WhisperForConditionalGeneration(config).eval(), torch.randn(1, 6, 20)
    model.save_pretrained(folder)
    hidden = model.model.encoder(features).last_hidden_state
    keep(folder / "encoder", {"input_features": features}, last_hidden_state=hidden)
    given = {"input_ids": torch.tensor([[1, 5, 2]]), "attention_mask": torch.ones(1, 3).long()}
    given["encoder_hidden_states"] = hidden
    keep(folder / "model.decoder", given, last_hidden_state=model.model.decoder(**given).last_hidden_state)


def save_clip(folder):
    text = SMALL | {"vocab_size": 9, "max_position_embeddings": 7, "bos_token_id": 0, "eos_token_id": 2}
    vision = SMALL | {"image_size": 16, "patch_size": 8}
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=8))
    model.eval().save_pretrained(folder)
    given = {"pixel_values": torch.randn(1, 3, 16, 16)}
    keep(folder / "get_image_features", given, **model.get_image_features(**given))


def save_timm(folder):
    """The second as an older timm wrote it, with the size in its pretrained_cfg alone."""
    model = timm.create_model("test_resnet", num_classes=5, in_chans=1, global_pool="max").eval()
    timm.models._hub.save_for_hf(model, folder / "resnet", safe_serialization=True)
    x, inner = torch.rand(1, 1, 160, 160), torch.rand(1, 32, 40, 40)
    keep(folder / "resnet/whole", {"x": x}, output=model(x))
    keep(folder / "resnet/forward_features", {"x": x}, output=model.forward_features(x))
    keep(folder / "resnet/layer2", {"input": inner}, output=model.layer2(inner))

    model, x = (
        timm.create_model("vit_tiny_patch16_224", num_classes=5, img_size=32, depth=1).eval(),
        torch.rand(1, 3, 32, 32),
    )
    timm.models._hub.save_for_hf(model, folder / "vit", safe_serialization=True)
    config = json.loads((folder / "vit/config.json").read_text())
    (folder / "vit/config.json").write_text(
        json.dumps(config | {"model_args": {"depth": 1, "checkpoint_path": "other.pth"}})
    )
    keep(folder / "vit/whole", {"x": x}, output=model(x))


def save_pickle(folder):
    folder.mkdir()
    torch.save(model := Towers(), folder / "model.pt")
    image = torch.rand(1, 3, 8, 8)
    keep(folder / "encode_image", {"image": image}, output=model.eval().encode_image(image))
    keep(folder / "picture", {"input": image}, output=model.picture(image))


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        save_whisper(Path(sys.argv[1], "whisper"))
        save_clip(Path(sys.argv[1], "clip"))
        save_timm(Path(sys.argv[1]))
        save_pickle(Path(sys.argv[1], "towers"))
