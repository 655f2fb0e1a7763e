"""lm-eval's `local-completions`, on a multiple-choice task of our own."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager

from serving import TRUTH, fetch, serve

# The first choice is the right one.
QUESTIONS = {
    "The capital of France is": ["Paris", "Madrid", "a kind of cheese"],
    "Water freezes at zero degrees": ["Celsius", "of latitude", "Tuesday"],
    "The opposite of hot is": ["cold", "warm soup", "green"],
    "Bees make": ["honey", "bricks", "violins"],
}


@contextmanager
def load(server):
    """Keeps another request running, for at most a few minutes."""
    done = threading.Event()

    def ask():
        for _ in range(500):
            if not done.is_set():
                fetch(f"{server.url}/v1/completions", {"prompt": TRUTH}).read()

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def evaluate(server, folder, tokenizer, *flags):
    """The accuracy, and each choice's log-likelihood."""
    folder.mkdir()
    rows = [json.dumps({"q": q, "choices": it}) for q, it in QUESTIONS.items()]
    (folder / "rows.jsonl").write_text("\n".join(rows))
    task = {
        "task": "facts",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "rows.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "{{q}}",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }
    (folder / "facts.yaml").write_text(json.dumps(task))
    model = f"model=smol,base_url={server.url}/v1/completions,tokenizer={tokenizer}"
    command = [sys.executable, "-m", "lm_eval", "--model", "local-completions"]
    command += ["--model_args", model, "--include_path", folder, "--tasks", "facts"]
    command += ["--log_samples", "--output_path", folder, *flags]
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(folder / "cache")}
    subprocess.run(command, check=True, timeout=300, env=os.environ | offline)
    [results] = folder.glob("*/results_*")
    [samples] = folder.glob("*/samples_*")
    scores = [
        json.loads(it)["filtered_resps"] for it in samples.read_text().splitlines()
    ]
    return json.loads(results.read_text())["results"]["facts"]["acc,none"], scores


def test_scores_are_the_same_for_any_threads_and_load(smollm2_folder, tmp_path):
    flags = ["--model", smollm2_folder, "--alias", "smol", "--threads"]
    with serve(*flags, "1") as server:
        alone = evaluate(server, tmp_path / "alone", smollm2_folder)
    with serve(*flags, "2") as server, load(server):
        busy = evaluate(server, tmp_path / "busy", smollm2_folder, "--batch_size", "5")
    accuracy, scores = alone
    assert accuracy == 1 and len(scores) == len(QUESTIONS)
    assert busy == alone
