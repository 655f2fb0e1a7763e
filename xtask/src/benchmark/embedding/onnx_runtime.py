"""Embeds each line of a file with ONNX Runtime and mean pooling, and writes the vectors as f32.

Usage: onnx_runtime.py MODEL.onnx TOKENIZER.json TEXTS OUT.f32 THREADS
"""

import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

# Texts are sorted by length, so a batch has little padding.
BATCH_TEXTS = 8


def main() -> None:
    model, vocabulary, texts, out, threads = sys.argv[1:]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    lines = Path(texts).read_text(encoding="utf-8").splitlines()
    ids = [tokenizer.encode(line).ids for line in lines]
    order = sorted(range(len(ids)), key=lambda index: len(ids[index]))

    vectors = {}
    start = time.perf_counter()
    for first in range(0, len(order), BATCH_TEXTS):
        batch = order[first : first + BATCH_TEXTS]
        padded, mask, types = np.zeros((3, len(batch), len(ids[batch[-1]])), np.int64)
        for row, index in enumerate(batch):
            padded[row, : len(ids[index])] = ids[index]
            mask[row, : len(ids[index])] = 1
        inputs = {"input_ids": padded, "attention_mask": mask, "token_type_ids": types}
        for index, states in zip(batch, session.run(None, inputs)[0], strict=True):
            vectors[index] = states[: len(ids[index])].mean(0)
    print(f"Embedded them in {time.perf_counter() - start:f} s.", file=sys.stderr)
    np.stack([vectors[index] for index in range(len(ids))]).tofile(out)


main()
