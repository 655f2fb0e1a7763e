"""The chat page, in headless Chromium. TREFOIL_SCREENSHOTS names a folder for pictures of it."""

import json
import os
import shutil
from collections.abc import Iterator

import pytest
from playwright.sync_api import Page, expect, sync_playwright
from serving import PATIENCE, TRUTH, Server, run, serve

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def page(request: pytest.FixtureRequest) -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 680})
        errors: list[object] = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        if folder := os.environ.get("TREFOIL_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{request.node.name}.png")
        browser.close()
        assert not errors


def say(page: Page, text: str) -> None:
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def test_the_built_in_model_continues_text(page: Page) -> None:
    urls: list[str] = []
    page.on("request", lambda request: urls.append(request.url))
    with serve() as server:
        page.goto(server.url)
        expect(page.get_by_text("no chat template")).to_be_visible()
        say(page, TRUTH)
        expect(page.locator(".speed")).to_contain_text("tokens/s")
        expect(page.get_by_label("Kernels")).to_contain_text("i2s_")
        assert urls and all(url.startswith(server.url) for url in urls)

        with page.expect_download() as download:
            page.get_by_text("Download receipt").click()
        check = run("verify-receipt", str(download.value.path()), "--replay")
        assert check.returncode == 0, check.stderr


def test_markup_stays_text(page: Page) -> None:
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    chunk = {"choices": [{"delta": {"content": markup, "reasoning_content": markup}}]}
    body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    page.route("**/chat/completions", lambda route: route.fulfill(body=body))
    with serve("--alias", markup) as server:
        page.goto(server.url)
        say(page, markup)
        for place in [".user", ".text", ".thought p", "option"]:
            expect(page.locator(place)).to_have_text(markup)
        expect(page.locator("#log img, #log b")).to_have_count(0)


def test_a_refused_message_is_given_back(page: Page) -> None:
    with serve("--ctx", "4") as server:
        page.goto(server.url)
        say(page, TRUTH)
        expect(page.get_by_role("alert")).to_contain_text("the context holds 4")
        expect(page.get_by_label("Message")).to_have_value(TRUTH)


def test_a_chat_behind_a_key(page: Page, smollm2: Server) -> None:
    page.goto(smollm2.url)
    page.get_by_label("API key").fill("sesame")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Model")).to_have_value("smol")
    expect(page.get_by_text("no chat template")).to_be_hidden()
    say(page, "Write a long story about a lighthouse.")
    expect(page.locator(".text")).not_to_be_empty()
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    page.get_by_role("button", name="New chat").click()
    expect(page.locator(".text")).to_have_count(0)
