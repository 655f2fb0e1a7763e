"""Widens a model of fixtures/random, with new weights, so that blocks of 256 divide its rows.

Usage: wide_model.py FIXTURE-FOLDER NEW-FOLDER ternary|normal
"""

import json
import math
import random
import shutil
import struct
import sys
from pathlib import Path

WIDTH, FFN, HEADS, KV_HEADS = 256, 512, 4, 2
HEAD_SIZE = WIDTH // HEADS
KV_WIDTH = KV_HEADS * HEAD_SIZE
# Powers of two, which f16 holds exactly. Q and K are large so that RoPE matters.
PROJECTIONS = {
    "self_attn.q_proj": (WIDTH, WIDTH, 1 / 8),
    "self_attn.k_proj": (KV_WIDTH, WIDTH, 1 / 8),
    "self_attn.v_proj": (KV_WIDTH, WIDTH, 1 / 16),
    "self_attn.o_proj": (WIDTH, WIDTH, 1 / 16),
    "mlp.gate_proj": (FFN, WIDTH, 1 / 16),
    "mlp.up_proj": (FFN, WIDTH, 1 / 16),
    "mlp.down_proj": (WIDTH, FFN, 1 / 32),
}

Tensors = dict[str, tuple[list[int], list[float]]]


def make(kind: str, layers: int, vocabulary: int, tied: bool, ternary: bool) -> Tensors:
    rng = random.Random(0)
    tensors: Tensors = {}

    def normal(name: str, shape: list[int], mean: float, deviation: float) -> None:
        tensors[name] = (
            shape,
            [rng.gauss(mean, deviation) for _ in range(math.prod(shape))],
        )

    normal("model.embed_tokens.weight", [vocabulary, WIDTH], 0, 1 / 16)
    normal("model.norm.weight", [WIDTH], 1, 0.2)
    if not tied:
        normal("lm_head.weight", [vocabulary, WIDTH], 0, 1 / 16)
    for layer in range(layers):
        block = f"model.layers.{layer}"
        for norm in ("input_layernorm", "post_attention_layernorm"):
            normal(f"{block}.{norm}.weight", [WIDTH], 1, 0.2)
        for module, (rows, cols, scale) in PROJECTIONS.items():
            name = f"{block}.{module}.weight"
            if ternary:
                tensors[name] = (
                    [rows, cols],
                    rng.choices([-scale, 0, scale], k=rows * cols),
                )
            else:
                normal(name, [rows, cols], 0, scale * 0.8)
        if kind == "qwen2":
            for part, rows in (("q", WIDTH), ("k", KV_WIDTH), ("v", KV_WIDTH)):
                normal(f"{block}.self_attn.{part}_proj.bias", [rows], 0, 0.3)
        if kind == "qwen3":
            for part in "qk":
                normal(f"{block}.self_attn.{part}_norm.weight", [HEAD_SIZE], 1.2, 0.2)
    return tensors


def save(tensors: Tensors, path: Path) -> None:
    header, data = {}, bytearray()
    for name, (shape, values) in tensors.items():
        start = len(data)
        data += struct.pack(f"<{len(values)}e", *values)
        header[name] = {
            "dtype": "F16",
            "shape": shape,
            "data_offsets": [start, len(data)],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def main() -> None:
    fixture, folder = Path(sys.argv[1]), Path(sys.argv[2])
    config = json.loads((fixture / "config.json").read_text())
    config.update(
        hidden_size=WIDTH,
        intermediate_size=FFN,
        num_attention_heads=HEADS,
        num_key_value_heads=KV_HEADS,
        head_dim=HEAD_SIZE,
    )
    # The fixture has YaRN's usual magnitude, so this one gets another.
    if config.get("rope_parameters", {}).get("rope_type") == "yarn":
        config["rope_parameters"]["attention_factor"] = 0.7
    tensors = make(
        config["model_type"],
        config["num_hidden_layers"],
        config["vocab_size"],
        config["tie_word_embeddings"],
        ternary=sys.argv[3] == "ternary",
    )
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(fixture / "tokenizer.json", folder)
    save(tensors, folder / "model.safetensors")


if __name__ == "__main__":
    main()
