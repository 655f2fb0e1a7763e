"""Two replicas behind deploy/nginx.conf, with only its ports changed."""

import json
import signal
import socket
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
from serving import GREEDY, PATIENCE, ROOT, TRUTH, Server, eventually, fetch, serve

ASK = {"prompt": TRUTH, "temperature": 0}
# Keeps a replica with one slot busy for many times as long as a test needs.
LONG = ASK | {"n": 32, "max_tokens": 490, "stream": True}


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def cluster(folder: Path, *flags: str) -> Iterator[tuple[str, Server, Server]]:
    flags = ("--parallel", "1", "--threads", "1", *flags)
    with serve(*flags) as first, serve(*flags) as second:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        config = (ROOT / "deploy/nginx.conf").read_text()
        for old, url in {
            8080: f"127.0.0.1:{port}",
            8081: first.url,
            8082: second.url,
        }.items():
            assert config.count(f"127.0.0.1:{old}") == 1
            config = config.replace(f"127.0.0.1:{old}", url.removeprefix("http://"))
        (folder / "nginx.conf").write_text(config)
        with subprocess.Popen(
            ["nginx", "-p", folder, "-c", folder / "nginx.conf"]
        ) as nginx:
            try:
                eventually(lambda: nginx.poll() is not None or accepts(port))
                yield f"http://127.0.0.1:{port}/v1/completions", first, second
            finally:
                nginx.terminate()


def text(url: str, conversation: str, stream: bool = False) -> str:
    body = fetch(url, ASK | {"stream": stream}, conversation).read().decode()
    objects: list[Any] = (
        body.replace("data: ", "").removesuffix("[DONE]\n\n").split("\n\n")
    )
    return "".join(json.loads(one)["choices"][0]["text"] for one in objects if one)


def conversation_on(replica: Server, url: str) -> str:
    for name in map(str, range(64)):
        text(url, name)
        if replica.metric("replies_total"):
            return name
    raise AssertionError("no conversation went to this replica")


def test_a_stream_is_not_buffered(tmp_path: Path) -> None:
    with cluster(tmp_path) as (url, first, second), fetch(url, LONG) as stream:
        assert stream.readline().startswith(b"data: ")
        assert first.metric("replies_waiting") + second.metric("replies_waiting") > 0


def test_a_conversation_stays_on_its_replica(tmp_path: Path) -> None:
    with cluster(tmp_path) as (url, first, second):
        for name in map(str, range(24)):
            before = first.metric("replies_total")
            for _ in range(3):
                text(url, name)
            assert first.metric("replies_total") - before in (0, 3)
        assert first.metric("replies_total") and second.metric("replies_total")


def test_a_full_queue_sends_a_request_elsewhere(tmp_path: Path) -> None:
    with cluster(tmp_path, "--max-waiting", "31") as (url, first, second):
        name = conversation_on(first, url)
        with fetch(f"{first.url}/v1/completions", LONG):
            before = second.metric("replies_total")
            assert json.load(fetch(url, ASK | {"n": 32, "max_tokens": 1}, name))[
                "choices"
            ]
        assert first.metric("queue_refusals_total") == 1
        assert second.metric("replies_total") == before + 32


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_stopping_a_replica_loses_no_request(
    tmp_path: Path, how: signal.Signals
) -> None:
    with cluster(tmp_path) as (url, first, _), ThreadPoolExecutor(24) as clients:
        name = conversation_on(first, url)
        with fetch(f"{first.url}/v1/completions", LONG):
            eventually(lambda: first.metric("replies_waiting") > 24)
            waiting = [clients.submit(text, url, name, i % 2 == 0) for i in range(24)]
            # Beyond 32, some of these are surely in the queue of the replica that stops.
            eventually(lambda: first.metric("replies_waiting") > 40)
            first.process.send_signal(how)
        later = [text(url, str(i), i % 2 == 0) for i in range(8)]
        for reply in [request.result() for request in waiting] + later:
            assert reply.startswith(GREEDY)
        assert first.process.wait(PATIENCE) == (0 if how == signal.SIGTERM else -how)
        assert text(url, name).startswith(GREEDY)
