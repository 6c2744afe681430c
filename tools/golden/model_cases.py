"""Saves the Q, K and V of a few layers of a pretrained model as case files, for `lockstep golden record`.

The model is SmolLM2-135M-Instruct, by Hugging Face, under the Apache License 2.0.
The text is Abraham Lincoln's Gettysburg Address (1863), which is in the public domain.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AttentionInterface, AutoModel, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = (0, 14, 29)
QUERIES = 144  # Of the last tokens. Every token's keys and values are kept.
TEXT = (
    "Four score and seven years ago our fathers brought forth on this continent, a new nation, conceived in "
    "Liberty, and dedicated to the proposition that all men are created equal.\n\n"
    "Now we are engaged in a great civil war, testing whether that nation, or any nation so conceived and so "
    "dedicated, can long endure. We are met on a great battle-field of that war. We have come to dedicate a "
    "portion of that field, as a final resting place for those who here gave their lives that that nation "
    "might live. It is altogether fitting and proper that we should do this.\n\n"
    "But, in a larger sense, we can not dedicate -- we can not consecrate -- we can not hallow -- this "
    "ground. The brave men, living and dead, who struggled here, have consecrated it, far above our poor "
    "power to add or detract. The world will little note, nor long remember what we say here, but it can "
    "never forget what they did here. It is for us the living, rather, to be dedicated here to the "
    "unfinished work which they who fought here have thus far so nobly advanced."
)


def layer_inputs() -> dict[int, dict[str, torch.Tensor]]:
    """Runs the model in float32, and returns what each layer gave its attention, rounded to bfloat16."""
    inputs: dict[int, dict[str, torch.Tensor]] = {}

    def attend(
        module: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, None]:
        named = {"q": q[:, :, -QUERIES:], "k_cache": k, "v_cache": v}
        inputs[module.layer_idx] = {
            name: t.transpose(1, 2).bfloat16().contiguous() for name, t in named.items()
        }
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return out.transpose(1, 2), None

    AttentionInterface.register("recording", attend)
    model = AutoModel.from_pretrained(MODEL, dtype=torch.float32, attn_implementation="recording")
    with torch.no_grad():
        model(**AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt"))
    return inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="where the case files go")
    directory = parser.parse_args().directory
    directory.mkdir(parents=True, exist_ok=True)
    inputs = layer_inputs()
    for layer in LAYERS:
        source = (
            f"layer {layer} of {MODEL} (Hugging Face, Apache-2.0) on the Gettysburg Address (public domain)"
        )
        path = directory / f"model-smollm2-layer{layer:02}.safetensors"
        save_file(inputs[layer], path, metadata={"causal": "true", "source": source})
        print(path)


if __name__ == "__main__":
    main()
