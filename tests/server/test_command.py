"""`trefoil serve` as a process: its names, and its replies beside `infer`'s."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import PATIENCE, ROOT, fetch, run, serve

TINY = ROOT / "fixtures/tiny"


def test_concurrent_requests_get_what_infer_gives_and_replay(tmp_path: Path) -> None:
    words = (TINY / "heldout.txt").read_text().split()
    sampling = {"temperature": 0.9, "top_p": 0.9, "min_p": 0.02}
    asks = [
        sampling | {"prompt": " ".join(words[i:][: 1 + i * 37 % 120]), "seed": i}
        for i in range(32)
    ]
    with serve() as server, ThreadPoolExecutor(32) as clients:
        assert "built-in" in server.said and "warning" not in server.said
        bodies = [
            ask | {"max_tokens": 5 + 2 * i, "receipt": True}
            for i, ask in enumerate(asks)
        ]
        url = f"{server.url}/v1/completions"
        replies = list(clients.map(lambda body: json.load(fetch(url, body)), bodies))

    for ask, body, reply in zip(asks, bodies, replies, strict=True):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in ask.items()]
        alone = run(
            "infer", *flags, f"--max-new-tokens={body['max_tokens']}", "--format=json"
        )
        (choice,) = reply["choices"]
        assert choice["trefoil"]["token_ids"] == json.loads(alone.stdout)["token_ids"]
        (tmp_path / "receipt.json").write_text(json.dumps(choice["receipt"]))
        check = run("verify-receipt", str(tmp_path / "receipt.json"), "--replay")
        assert check.returncode == 0, check.stderr


def test_ctrl_c_exits_130() -> None:
    with serve() as server:
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 130


def test_a_request_without_a_model_loads_only_the_first_that_can_do_its_task() -> None:
    reranker = str(ROOT / "fixtures/retrieval/bert-reranker-hf")
    embedder = str(ROOT / "fixtures/retrieval/bert-hf")
    with serve("-m", "built-in", "-m", reranker, "-m", embedder) as server:
        answer = json.load(fetch(f"{server.url}/v1/embeddings", {"input": "a"}))
        assert answer["model"] == "bert-hf"
        models = json.load(fetch(f"{server.url}/v1/models"))["data"]
        assert [it["loaded"] for it in models] == [True, False, True]
        assert [it["tasks"] for it in models] == [["generate"], ["rerank"], ["embed"]]


def test_models_are_named_after_their_files() -> None:
    with serve(
        "-m", str(TINY / "silu-i2_s.gguf"), "-m", str(TINY / "relu2-hf")
    ) as server:
        models = json.load(fetch(f"{server.url}/v1/models"))["data"]
        loaded = [(model["id"], model["loaded"]) for model in models]
        assert loaded == [("silu-i2_s", True), ("relu2-hf", False)]
        taken = run("serve", "--port", server.url.rsplit(":", 1)[1])
        assert taken.returncode == 1 and "--port" in taken.stderr
