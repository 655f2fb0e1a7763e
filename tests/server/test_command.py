"""`trefoil serve` as a process: its flags, its messages and its signals."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serving import PATIENCE, ROOT, TRUTH, fetch, run, serve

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


def test_sigterm_finishes_what_is_running_and_exits_0() -> None:
    with serve("--parallel", "1") as server:
        ask = {"prompt": TRUTH, "max_tokens": 300, "n": 4, "seed": 1, "stream": True}
        stream = fetch(f"{server.url}/v1/completions", ask)
        assert server.metric("requests_waiting") > 0
        server.process.terminate()
        text = stream.read().decode()
        assert text.count('"ended_by"') == 4 and text.endswith("data: [DONE]\n\n")
        assert server.process.wait(PATIENCE) == 0


def test_ctrl_c_exits_130() -> None:
    with serve() as server:
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 130


def test_listening_beyond_loopback_without_a_key_warns() -> None:
    # The missing model ends the run after the warning, so that nothing ever listens.
    flags = ["serve", "--host", "0.0.0.0", "--model", "/nowhere/x.gguf"]
    assert "warning: anyone" in run(*flags).stderr
    assert "warning" not in run(*flags, "--api-key", "k").stderr


def test_models_are_named_after_their_files() -> None:
    with serve(
        "-m", str(TINY / "silu-i2_s.gguf"), "-m", str(TINY / "relu2-hf")
    ) as server:
        models = json.load(fetch(f"{server.url}/v1/models"))["data"]
        loaded = [(model["id"], model["loaded"]) for model in models]
        assert loaded == [("silu-i2_s", True), ("relu2-hf", False)]
        taken = run("serve", "--port", server.url.rsplit(":", 1)[1])
        assert taken.returncode == 1 and "--port" in taken.stderr


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--api-key", ""], 2, "--api-key"),
        (["--parallel", "0"], 2, "--parallel"),
        (["--alias", "a", "--alias", "b"], 2, "--alias"),
        (["-m", "built-in", "-m", "built-in"], 1, "--alias"),
        (["-m", "built-in", "-m", "/nowhere/x.gguf"], 1, "x.gguf"),
        (["-m", str(TINY / "heldout.txt")], 1, "heldout.txt"),
        (["--memory", "1"], 1, "--memory"),
    ],
)
def test_bad_flags_are_named(flags: list[str], status: int, words: str) -> None:
    result = run("serve", "--port", "0", *flags)
    assert result.returncode == status and words in result.stderr, result.stderr
