"""The chat page, in headless Chromium. TREFOIL_SCREENSHOTS names a folder for pictures of it."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, Locator, Page, Route, expect, sync_playwright
from serving import PATIENCE, TRUTH, Server, eventually, run, serve

expect.set_options(timeout=PATIENCE * 1000)

DESKTOP = {"viewport": {"width": 1200, "height": 760}}
PHONE = {
    "viewport": {"width": 360, "height": 700},
    "is_mobile": True,
    "has_touch": True,
}
on_a_phone = pytest.mark.parametrize("page", [PHONE], ids=["phone"], indirect=True)

# Stands in for the model: a reply streams what the test writes, when it does.
PUPPET = """{
  const real = fetch;
  window.requests = [];
  window.fetch = async (url, options) => {
    if (!url.endsWith("chat/completions")) return real(url, options);
    requests.push(JSON.parse(options.body));
    return new Response(new ReadableStream({ start(stream) {
      const bytes = (text) => new TextEncoder().encode(text);
      window.emit = (data) => stream.enqueue(bytes(`data: ${data}\\n\\n`));
      window.cut = () => stream.error(new TypeError("network error"));
      options.signal.onabort = () => stream.error(options.signal.reason);
    }}));
  };
}"""
MARKDOWN = """# Title

Some **bold** and `inline` text, with [a link](https://example.com/).

3. three
4. four

| name | size |
|---|---|
| a | 1 |

```python
if a < b:
    print("a line that is much too long for the screen of a phone, so it has to scroll")
```
"""


class Puppet:
    """The page of a real server, whose replies the test writes."""

    def __init__(self, page: Page, url: str) -> None:
        self.page = page
        page.add_init_script(PUPPET)
        page.goto(url)

    def asked(self) -> Any:
        """Waits for the next request, and gives its body."""
        eventually(lambda: self.page.evaluate("requests.length"))
        return self.page.evaluate("requests.shift()")

    def ask(self, text: str) -> Any:
        say(self.page, text)
        return self.asked()

    def emit(self, chunk: Any) -> None:
        self.page.evaluate("data => emit(data)", json.dumps(chunk))

    def write(self, content: str = "", **delta: str) -> None:
        self.emit({"choices": [{"delta": {"content": content, **delta}}]})

    def end(self, content: str = "", ended_by: str = "stop") -> None:
        self.write(content)
        speeds = {"tokens_per_second": 12.5, "first_token_ms": 80}
        facts = {"ended_by": ended_by, "seed": 1, "token_ids": [], "kernels": []}
        self.emit({"choices": [{"delta": {}, "trefoil": facts | speeds}]})
        self.page.evaluate("emit('[DONE]')")
        expect(self.page.locator(".speed").last).to_have_text("12.5 tokens/s")
        expect(button(self.page, "Stop")).to_be_hidden()


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def url() -> Iterator[str]:
    with serve() as server:
        yield server.url


@pytest.fixture
def page(browser: Browser, request: pytest.FixtureRequest) -> Iterator[Page]:
    with browser.new_context(**getattr(request, "param", DESKTOP)) as context:
        errors: list[object] = []
        context.on("weberror", lambda error: errors.append(error.error))
        context.on(
            "console",
            lambda it: "Security Policy" in it.text and errors.append(it.text),
        )
        page = context.new_page()
        yield page
        if folder := os.environ.get("TREFOIL_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{request.node.name}.png")
    assert not errors


@pytest.fixture
def puppet(page: Page, url: str) -> Puppet:
    return Puppet(page, url)


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def composer(page: Page) -> Locator:
    return page.get_by_role("textbox", name="Message")


def listed(page: Page) -> Locator:
    return page.get_by_role("navigation").get_by_role("link")


def say(page: Page, text: str) -> None:
    composer(page).fill(text)
    page.keyboard.press("Control+Enter")


def converse(page: Page, text: str) -> None:
    """Sends a message, and waits for the whole reply."""
    earlier = page.locator(".turn").count()
    say(page, text)
    expect(page.locator(".speed").nth(earlier)).to_be_visible()


def configure(page: Page, fields: dict[str, str]) -> None:
    button(page, "Settings").click()
    for label, value in fields.items():
        page.get_by_label(label).fill(value)
    button(page, "Done").click()


def delete(page: Page, title: str, answer: str = "Delete") -> None:
    button(page, f"Delete {title}").click()
    button(page.get_by_role("dialog"), answer).click()


def stored(page: Page) -> list[Any]:
    """The messages in IndexedDB, once every write that has begun is over."""
    return page.evaluate("""async () => {
      const done = (it) => new Promise((resolve) => it.onsuccess = () => resolve(it.result));
      const database = await done(indexedDB.open("trefoil"));
      return done(database.transaction("messages").objectStore("messages").getAll());
    }""")


def next_frames(page: Page) -> None:
    page.evaluate("""async () => {
      for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame);
    }""")


def replayed_receipt(page: Page) -> Any:
    with page.expect_download() as download:
        button(page, "Download receipt").click()
    check = run("verify-receipt", str(download.value.path()), "--replay")
    assert check.returncode == 0, check.stderr
    return json.loads(Path(download.value.path()).read_text())


def test_the_built_in_model_continues_text(page: Page, url: str) -> None:
    urls: list[str] = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(url)
    expect(page.get_by_text("no chat template")).to_be_visible()
    converse(page, TRUTH)
    page.get_by_role("button", name="tokens/s").click()
    expect(page.get_by_role("list", name="Kernels")).to_contain_text("i2s_")
    assert urls and all(it.startswith(url) for it in urls)


def test_a_chat_behind_a_key(page: Page, smollm2: Server) -> None:
    page.goto(smollm2.url)
    expect(page.get_by_role("alert")).to_contain_text("needs its API key")
    for wrong in ["barley", "ключ"]:
        page.get_by_label("API key").fill(wrong)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("refused that key. Enter")
        expect(page.get_by_label("API key")).to_be_empty()
    page.get_by_label("API key").fill("sesame")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(composer(page)).to_be_focused()
    page.reload()
    expect(page.get_by_label("Model")).to_have_value("smol")
    expect(page.get_by_text("no chat template")).to_be_hidden()
    configure(page, {"Temperature": "0"})
    converse(page, "What is the capital of France?")
    expect(page.locator(".text p").first).to_contain_text("Paris")
    expect(page.locator(".mark")).to_be_hidden()


# Conversations are kept.


def test_a_reload_keeps_conversation_draft_and_receipt(page: Page, url: str) -> None:
    page.goto(url)
    # A JavaScript number would round this seed, and the receipt would not replay.
    seed = 2**64 - 3
    configure(page, {"Seed": str(seed)})
    converse(page, TRUTH)
    expect(page.locator(".tail")).to_be_empty()
    reply = page.locator(".text").text_content()
    assert reply
    composer(page).fill("half a thought")
    page.reload()
    expect(page.locator(".user")).to_have_text(TRUTH)
    expect(page.locator(".text")).to_have_text(reply)
    expect(composer(page)).to_have_value("half a thought")
    assert replayed_receipt(page)["sampling"]["seed"] == seed


def test_what_version_1_stored_still_opens(page: Page, url: str) -> None:
    """Browsers hold records like these. Add those of a later version, and change none."""
    question = {
        "conversation": "c",
        "id": "q",
        "at": 1,
        "content": "Who?",
        "shown": "a",
    }
    reply = {"conversation": "c", "answers": "q", "model": "old-model", "ended": True}
    replies = [
        reply
        | {
            "id": "a",
            "at": 2,
            "content": "Darcy.",
            "thought": "Hm.",
            "mark": "Stopped.",
        },
        reply | {"id": "b", "at": 3, "content": "Bingley."},
    ]
    page.goto(f"{url}/health")
    page.evaluate(
        """(messages) => new Promise((resolve) => {
          localStorage.setItem("trefoil:draft:c", "And then");
          localStorage.setItem("trefoil:settings:c", '{"seed": "7"}');
          const request = indexedDB.open("trefoil", 1);
          request.onupgradeneeded = () => {
            const create = (name, keyPath) => request.result.createObjectStore(name, { keyPath });
            create("conversations", "id").put({ id: "c", title: "Who?", updated: 3 });
            const store = create("messages", ["conversation", "id"]);
            for (const message of messages) store.put(message);
          };
          request.onsuccess = () => resolve(request.result.close());
        })""",
        [question, *replies],
    )
    page.goto(url)
    listed(page).click()
    expect(page.locator(".user")).to_have_text("Who?")
    for text in ["Darcy.", "Hm.", "Stopped.", "old-model"]:
        expect(page.locator(".turn")).to_contain_text(text)
    expect(composer(page)).to_have_value("And then")
    button(page, "Settings").click()
    expect(page.get_by_label("Seed")).to_have_value("7")


def test_a_reload_keeps_an_unfinished_reply(page: Page, puppet: Puppet) -> None:
    puppet.ask("one")
    puppet.write("So far")
    expect(page.locator(".text")).to_have_text("So far")
    eventually(lambda: "So far" in [it["content"] for it in stored(page)])
    page.reload()
    expect(page.locator(".text")).to_have_text("So far")
    expect(page.locator(".mark")).to_contain_text("Unfinished")


def test_conversations_are_listed_and_deleted(page: Page, puppet: Puppet) -> None:
    puppet.ask("one")
    composer(page).fill("a draft")
    button(page, "New chat").click()
    expect(page.locator(".user")).to_have_count(0)
    expect(composer(page)).to_be_empty()
    # The reply goes on while its conversation is out of sight.
    puppet.write("first")
    page.evaluate("emit('[DONE]')")
    assert puppet.ask("two")["messages"] == [{"role": "user", "content": "two"}]
    puppet.end("second")
    expect(listed(page)).to_have_text(["two", "one"])
    listed(page).last.click()
    expect(page.locator(".text")).to_have_text("first")
    expect(composer(page)).to_have_value("a draft")

    delete(page, "two", "Cancel")
    delete(page, "one")
    expect(page.locator(".user")).to_have_count(0)
    page.reload()
    expect(listed(page)).to_have_text(["two"])
    assert sorted(it["content"] for it in stored(page)) == ["second", "two"]
    assert "a draft" not in page.evaluate("Object.values(localStorage)")


def test_two_tabs_keep_each_others_work(page: Page, puppet: Puppet, url: str) -> None:
    other = Puppet(page.context.new_page(), url)
    puppet.ask("one")
    puppet.end("1")
    other.ask("two")
    other.end("2")
    expect(listed(page)).to_have_text(["two", "one"])

    # Now both write in the same conversation at once.
    listed(other.page).last.click()
    expect(other.page.locator(".text")).to_have_text("1")
    puppet.ask("left")
    other.ask("right")
    other.end("R")
    puppet.end("L")
    expect(other.page.locator(".text")).to_have_text(["1", "L", "R"])
    page.reload()
    expect(page.locator(".text")).to_have_text(["1", "L", "R"])

    other.ask("doomed")
    delete(page, "one")
    expect(listed(other.page)).to_have_text(["two"])
    expect(other.page.locator(".user")).to_have_count(0)
    assert sorted(it["content"] for it in stored(other.page)) == ["2", "two"]


def test_a_full_disk_is_reported_and_outlived(page: Page, url: str) -> None:
    browser = page.context.new_cdp_session(page)
    page.goto(f"{url}/health")
    browser.send("Storage.overrideQuotaForOrigin", {"origin": url, "quotaSize": 1})
    puppet = Puppet(page, url)
    puppet.ask("one")
    puppet.end("first")
    expect(page.get_by_role("alert")).to_contain_text("could not save")
    expect(page.locator(".text")).to_have_text("first")

    browser.send("Storage.overrideQuotaForOrigin", {"origin": url})
    puppet.ask("two")
    puppet.end("second")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.reload()
    expect(page.locator(".text")).to_have_text(["first", "second"])


def test_a_browser_without_storage_can_chat(page: Page, url: str) -> None:
    page.add_init_script("""
      for (const name of ["localStorage", "sessionStorage", "indexedDB"])
        Object.defineProperty(window, name, { get() { throw new DOMException("denied"); } });
    """)
    page.goto(url)
    converse(page, TRUTH)
    expect(page.get_by_role("alert")).to_contain_text("could not save")


# Markdown.


@pytest.mark.parametrize("secure", [True, False])
def test_markdown_is_rendered(page: Page, puppet: Puppet, secure: bool) -> None:
    if not secure:
        page.evaluate("delete Navigator.prototype.clipboard")
    puppet.ask("one")
    puppet.end(MARKDOWN)
    text = page.locator(".text")
    expect(text.get_by_role("heading")).to_have_text("Title")
    expect(text.locator("strong")).to_have_text("bold")
    expect(text.get_by_role("link")).to_have_attribute("href", "https://example.com/")
    expect(text.locator("ol")).to_have_attribute("start", "3")
    expect(text.get_by_role("columnheader")).to_have_text(["name", "size"])
    font = text.locator("pre code").evaluate("it => getComputedStyle(it).fontFamily")
    assert "monospace" in font
    button(text, "Copy").click()
    expect(button(text, "Copied")).to_be_focused()
    composer(page).press("Control+V")
    expect(composer(page)).to_have_value(MARKDOWN.split("```python\n")[1][:-5])


def test_hostile_markdown_stays_inert(page: Page) -> None:
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    urls: list[str] = []
    page.on("request", lambda request: urls.append(request.url))
    with serve("--alias", markup) as server:
        puppet = Puppet(page, server.url)
        puppet.ask(markup)
        puppet.write(reasoning_content=markup)
        puppet.end(
            f"{markup}\n\n<script>alert(1)</script>\n\n"
            "[a](javascript:alert(1)) [b](JAVASCRIPT:alert(1)) [c](data:text/html,x) "
            f"<javascript:alert(1)> [d](/metrics) ![picture]({server.url}/leak.png)\n\n"
            f"```{markup}\ncode\n```\n\n{'>' * 5000} deep"
        )
        expect(page.locator(".text a")).to_have_text(["picture"])
        for place in [".user", ".thought p", ".author", ".language", "#model", "h1"]:
            expect(page.locator(place)).to_have_text(markup)
        for text in [markup, "<script>alert(1)</script>", "deep"]:
            expect(page.locator(".text")).to_contain_text(text)
        expect(page.locator("#log :is(img, b, script)")).to_have_count(0)
        assert not [it for it in urls if "leak" in it]


def test_text_never_waits_for_markdown(page: Page, puppet: Puppet) -> None:
    held: list[Route] = []

    def await_request(number: int) -> None:
        # Playwright runs a route's handler only during a call to the page.
        eventually(lambda: page.evaluate("true") and len(held) == number)

    # The pauses between requests must not be what keeps a second one back.
    page.evaluate("() => { const real = setTimeout; setTimeout = (it) => real(it); }")
    page.route("**/markdown", lambda route: held.append(route))
    puppet.ask("one")
    text = ""
    for word in ["**a** b", " *c* d", " `e` f"]:
        text += word
        puppet.write(word)
        expect(page.locator(".text")).to_have_text(text)
    await_request(1)
    next_frames(page)
    assert len(held) == 1
    held[0].continue_()
    expect(page.locator(".text")).to_have_text("a b *c* d `e` f")
    await_request(2)

    # From here on the route fails.
    puppet.end(" end")
    held[1].abort()
    await_request(3)
    held[2].abort()
    next_frames(page)
    assert len(held) == 3
    expect(page.locator(".text")).to_have_text("a b *c* d `e` f end")
    page.unroute("**/markdown")
    page.reload()
    expect(page.locator(".text")).to_have_text("a b c d e f end")


# Settings and retries.


def test_settings_reach_the_server(page: Page, puppet: Puppet) -> None:
    assert not {"temperature", "seed", "enable_thinking"} & puppet.ask("one").keys()
    puppet.end("first")
    configure(page, {"System prompt": "Be brief.", "Temperature": "0", "Seed": "007"})
    page.reload()
    expect(page.locator(".text")).to_have_text("first")
    for choice, expected in [("On", True), ("Off", False)]:
        button(page, "Settings").click()
        page.get_by_label("Thinking").select_option(choice)
        page.keyboard.press("Escape")
        body = puppet.ask(choice)
        assert body["messages"][0] == {"role": "system", "content": "Be brief."}
        assert (body["temperature"], body["seed"]) == (0, 7)
        assert body["enable_thinking"] is expected
        puppet.end("yes")


def test_another_model_can_retry(page: Page, smollm2_folder: str) -> None:
    models = ["--model", smollm2_folder] * 2
    with serve(*models, "--alias", "a", "--alias", "b", "--ctx", "64") as server:
        page.goto(server.url)
        converse(page, "Say hello.")
        page.get_by_label("Model").select_option("b")
        button(page, "Retry").click()
        expect(page.locator(".version")).to_have_text("2/2")
        expect(page.locator(".speed")).to_be_visible()
        expect(page.locator(".author")).to_have_text("b")
        button(page, "Earlier reply").click()
        expect(page.locator(".author")).to_have_text("a")


def test_a_retry_keeps_the_earlier_reply(page: Page, puppet: Puppet) -> None:
    first = puppet.ask("one")
    puppet.write(reasoning_content="Hm.")
    puppet.end("first")
    button(page, "Retry").click()
    assert puppet.asked() == first
    puppet.end("second")
    expect(page.locator(".text")).to_have_text("second")
    expect(page.get_by_text("Thoughts")).to_be_hidden()
    button(page, "Earlier reply").click()
    expect(page.locator(".text")).to_have_text("first")
    page.get_by_text("Thoughts").click()
    expect(page.get_by_text("Hm.")).to_be_visible()
    history = [it["content"] for it in puppet.ask("two")["messages"]]
    assert history == ["one", "first", "two"]


# Nothing typed is lost.


def test_an_early_stop_gives_the_message_back(page: Page, puppet: Puppet) -> None:
    puppet.ask("sent")
    page.keyboard.type("typed since")
    page.keyboard.press("Enter")
    button(page, "Stop").click()
    expect(composer(page)).to_have_value("sent\n\ntyped since")
    expect(page.locator(".user")).to_have_count(0)
    page.reload()
    expect(composer(page)).to_have_value("sent\n\ntyped since")


def test_a_reload_before_the_first_token(page: Page, puppet: Puppet) -> None:
    puppet.ask("sent")
    page.reload()
    expect(page.locator(".user")).to_have_text("sent")
    expect(button(page, "Retry")).to_be_visible()
    joined = {"role": "user", "content": "sent\n\nmore"}
    assert puppet.ask("more")["messages"] == [joined]


# Failures say what to do.


def test_a_server_that_is_lost_and_restarted(page: Page) -> None:
    with serve("--alias", "old") as server:
        page.goto(server.url)
        converse(page, "It is")
    say(page, "She was")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached. Check that")
    expect(composer(page)).to_have_value("She was")
    expect(page.locator(".turn")).to_have_count(1)
    port = server.url.rsplit(":", 1)[1]
    with serve("--port", port, "--alias", "new"):
        expect(page.get_by_label("Model")).to_have_value("new")
        converse(page, "She was")
        expect(page.get_by_role("alert")).to_have_count(0)
    # This restart goes unnoticed until the next message.
    with serve("--port", port, "--alias", "newer"):
        converse(page, "He said")
        expect(page.get_by_label("Model")).to_have_text("newer")
        expect(page.locator(".author")).to_have_text(["old", "new", "newer"])


def test_a_full_conversation_offers_a_new_one(page: Page) -> None:
    with serve("--ctx", "24") as server:
        page.goto(server.url)
        say(page, TRUTH * 4)
        expect(page.get_by_role("alert")).to_contain_text("holds 24. Send a part of it")
        expect(composer(page)).to_have_value(TRUTH * 4)
        configure(page, {"Temperature": "0"})
        converse(page, TRUTH)
        expect(page.locator(".mark")).to_contain_text("the model's context is full")
        say(page, "And then she said")
        expect(page.get_by_role("alert")).to_contain_text("This conversation is full")
        button(page, "Move the message to a new chat").click()
        expect(page.locator(".user")).to_have_count(0)
        expect(composer(page)).to_have_value("And then she said")


def test_a_cut_or_stopped_reply_is_marked(page: Page, puppet: Puppet) -> None:
    error = {"error": {"code": "no_memory", "message": "out of memory"}}
    endings = {
        "Stopped": lambda: page.keyboard.press("Escape"),
        "connection to the server was lost": lambda: page.evaluate("cut()"),
        "out of memory. Try again later": lambda: puppet.emit(error),
        "time limit": lambda: puppet.end(ended_by="deadline"),
        "length limit": lambda: puppet.end(ended_by="length"),
    }
    for index, (mark, end) in enumerate(endings.items()):
        puppet.ask("Go on.")
        puppet.write(f"part {index}")
        expect(page.locator(".text").last).to_have_text(f"part {index}")
        end()
        expect(page.locator(".mark").last).to_contain_text(mark)
    page.reload()
    expect(page.locator(".mark")).to_contain_text(list(endings))


# Drawing.


def test_a_fast_reply_is_drawn_once_a_frame(page: Page, puppet: Puppet) -> None:
    urls: list[str] = []
    puppet.ask("one")
    page.on("request", lambda request: urls.append(request.url))
    frames, draws = page.evaluate("""async () => {
      let [frames, draws] = [0, 0];
      requestAnimationFrame(function count() { frames++; requestAnimationFrame(count); });
      const everything = { subtree: true, childList: true, characterData: true };
      new MutationObserver(() => draws++).observe(document.querySelector("#log"), everything);
      for (let i = 0; i < 3000; i++) {
        const content = i % 50 ? ` w${i}` : `\\n\\n**w${i}**`;
        emit(JSON.stringify({ choices: [{ delta: { content } }] }));
        await scheduler.postTask(() => {});
      }
      await new Promise(requestAnimationFrame);
      await new Promise(requestAnimationFrame);
      return [frames, draws];
    }""")
    assert 0 < draws <= frames
    puppet.end()
    expect(page.locator(".text strong")).to_have_count(60)
    assert page.locator(".text").inner_text().split() == [f"w{i}" for i in range(3000)]
    assert sum(it.endswith("/markdown") for it in urls) < 20
    expect(button(page, "Retry")).to_be_in_viewport()


def test_a_reader_is_left_alone(page: Page, puppet: Puppet) -> None:
    puppet.ask("one")
    puppet.write("**Start**" + "\n\nline" * 60)
    start = page.locator(".text strong")
    expect(start).to_have_text("Start")
    expect(start).not_to_be_in_viewport()
    start.select_text()
    start.scroll_into_view_if_needed()
    puppet.end("\n\n*End*")
    expect(page.locator(".text em")).to_have_text("End")
    expect(start).to_be_in_viewport()
    assert page.evaluate("String(getSelection())") == "Start"
    button(page, "Go to the end").click()
    expect(page.locator(".text em")).to_be_in_viewport()


# Keys, clicks and focus.


def test_a_double_click_sends_and_focus_stays(page: Page, puppet: Puppet) -> None:
    composer(page).fill("one")
    box = button(page, "Send").bounding_box()
    assert box
    middle = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.click(*middle)
    puppet.asked()
    expect(button(page, "Stop")).to_be_visible()
    page.mouse.click(*middle)
    expect(composer(page)).to_be_focused()
    puppet.end("whole")
    expect(page.locator(".mark")).to_be_hidden()

    button(page, "Retry").click()
    expect(composer(page)).to_be_focused()
    button(page, "Stop").click()
    expect(composer(page)).to_be_focused()
    expect(page.locator(".text")).to_have_text("whole")


def test_enter_sends_and_escape_stops(page: Page, puppet: Puppet) -> None:
    expect(composer(page)).to_be_focused()
    for key in ["a", "Shift+Enter", "b", "Enter"]:
        page.keyboard.press(key)
    assert puppet.asked()["messages"][0]["content"] == "a\nb"
    # In a dialog, Escape only closes it.
    button(page, "Settings").click()
    page.keyboard.press("Escape")
    puppet.write("still here")
    expect(page.locator(".text")).to_have_text("still here")
    page.keyboard.press("Escape")
    expect(page.locator(".mark")).to_have_text("Stopped.")


@on_a_phone
def test_a_phone(page: Page, puppet: Puppet) -> None:
    composer(page).fill("a")
    page.keyboard.press("Enter")
    page.keyboard.type("b")
    expect(composer(page)).to_have_value("a\nb")
    button(page, "Send").tap()
    puppet.asked()
    puppet.end(MARKDOWN)
    expect(page.locator("pre")).to_be_visible()
    for place in ["html", "#scroller"]:
        assert page.locator(place).evaluate("it => it.scrollWidth") <= 360
    button(page, "Show conversations").tap()
    button(page, "New chat").tap()
    expect(page.locator(".user")).to_have_count(0)
    button(page, "Show conversations").tap()
    listed(page).tap()
    expect(page.get_by_role("navigation")).to_be_hidden()
    expect(page.locator("pre")).to_be_visible()
