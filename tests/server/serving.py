"""Runs the binary that TREFOIL_BINARY names, and talks to it."""

import json
import os
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
PATIENCE = 120
TRUTH = "It is a truth universally acknowledged, that"
# How transformers and bitnet.cpp continue it with the built-in model.
GREEDY = " he is not a very good-humour of man"


def command(*arguments: str) -> list[str]:
    return [os.environ["TREFOIL_BINARY"], *arguments]


def run(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command(*arguments),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def eventually(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def fetch(url: str, body: Any = None, conversation: str = "") -> HTTPResponse:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"X-Conversation-Id": conversation})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    response: HTTPResponse = direct.open(request, timeout=PATIENCE)
    return response


@dataclass
class Server:
    process: subprocess.Popen[str]
    url: str
    said: str

    def metric(self, start: str) -> float:
        """The sum of the series whose names start like this."""
        lines = fetch(f"{self.url}/metrics").read().decode().splitlines()
        series = [line for line in lines if line.startswith(f"trefoil_{start}")]
        return sum(float(line.split()[-1]) for line in series)


@contextmanager
def serve(*flags: str) -> Iterator[Server]:
    """A server on a free port, once it is ready."""
    arguments = command("serve", "--port", "0", *flags)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            said = ""
            while "Ready" not in said:
                line = process.stderr.readline()
                assert line, said
                said += line
            yield Server(process, said.split("Listening on ")[1].split()[0], said)
        finally:
            process.kill()
