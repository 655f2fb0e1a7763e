"""A model folder whose next token depends only on the last, so that it follows a script."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
from serving import ROOT

WIDTH = 32
END = "<|end_of_text|>"


def write(folder: Path, scripts: list[list[str]], template: str) -> None:
    """After the first token of a script, the model says the others, and ends its turn."""
    tokenizer = json.loads((ROOT / "fixtures/tiny/relu2-hf/tokenizer.json").read_text())
    ids = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    rows = len(tokenizer["model"]["vocab"])
    for text in (text for script in scripts for text in script):
        ids[text] = rows
        plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        token = {"id": rows, "content": text, "special": False, **plain}
        tokenizer["added_tokens"].append(token)
        rows += 1

    embedding, head = np.zeros((2, rows, WIDTH), np.float32)
    embedding[:, 0] = 1
    steps = [step for script in scripts for step in pairwise([*script, END])]
    for column, (last, following) in enumerate(steps, 1):
        embedding[ids[last]] = np.eye(WIDTH)[column]
        head[ids[following], column] = 20
    tensors = {"model.embed_tokens": embedding, "lm_head": head}
    layer = "model.layers.0"
    norms = ["input_layernorm", "post_attention_layernorm"]
    for name in ["model.norm", *(f"{layer}.{norm}" for norm in norms)]:
        tensors[name] = np.ones(WIDTH, np.float32)
    linears = [f"self_attn.{it}" for it in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    for name in linears:
        tensors[f"{layer}.{name}_proj"] = np.zeros((WIDTH, WIDTH), np.float32)

    header, data = {}, b""
    for name, values in tensors.items():
        span = [len(data), len(data) + values.nbytes]
        entry = {"dtype": "F32", "shape": values.shape, "data_offsets": span}
        header[f"{name}.weight"] = entry
        data += values.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    weights = len(text).to_bytes(8, "little") + text + data
    (folder / "model.safetensors").write_bytes(weights)
    config = {
        "model_type": "llama",
        "vocab_size": rows,
        "num_hidden_layers": 1,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": 2,
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 8192,
        "eos_token_id": ids[END],
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text(template)
