"""The page, in Chromium."""

import json
import os
import shutil

import pytest

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'<\\script>"
PAGES = [
    "Skerry Station has six bunks, a kitchen and a radio room. The supply boat comes on Fridays.",
    "Keep the store locked at night. The door code of the store is 7319. Wipe your boots.",
    "The cook is called Ines. Supper is at seven.",
]


@pytest.fixture
def expect():
    """Imported here, since the quick tests collect this file without Playwright."""
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def visit(kvsift, expect):
    """Opens a server's page, which must ask no other for anything, and throw nothing."""
    from playwright.sync_api import sync_playwright

    faults = []
    patience = 300_000 if kvsift.is_sanitized else 60_000
    with sync_playwright() as playwright:
        flags = ["--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        expect.set_options(timeout=patience)

        def open_page(server, width=900):
            page = browser.new_page(viewport={"width": width, "height": 520})
            page.set_default_timeout(patience)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
            # From the start, or a key press could come before the browser knows.
            page.on("filechooser", lambda _: None)
            page.goto(server.url)
            return page

        yield open_page
    assert faults == []


def photograph(page, name):
    if folder := os.environ.get("KVSIFT_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def test_a_pdf_is_uploaded_asked_and_cited_by_keyboard(kvsift, serve, visit, expect, office):
    page = visit(serve("--api-key", "secret", "--temp", 0, "-n", 30, "-a", "SmolLM2-135M", model=kvsift.demo))
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type("secret\n")
    expect(page.get_by_label("Message")).to_be_focused()
    page.keyboard.press("Tab")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Enter")
    chooser.value.set_files(office("handbook.pdf", PAGES))
    expect(page.get_by_label("Documents")).to_contain_text("handbook.pdf")
    page.evaluate("""() => {
      window.seen = new Set();
      const note = () => ["#status", ".answer"].forEach((part) => seen.add(document.querySelector(part)?.textContent));
      new MutationObserver(note).observe(document.body, { subtree: true, childList: true });
    }""")
    page.keyboard.type("What is the door code of the store?\n")
    source = page.get_by_role("button", name="handbook.pdf, page 2").first
    expect(source).to_be_visible()
    answer, seen = page.locator(".answer").text_content(), page.evaluate("[...seen].filter(Boolean)")
    assert "7319" in answer
    assert sum(answer.startswith(text) for text in seen) > 3
    assert any(text.startswith("Reading") for text in seen)
    expect(page.locator(".verdict")).to_contain_text("Exact")
    expect(page.locator("#room")).to_contain_text("MiB of")
    photograph(page, "answer")
    source.press("Enter")
    expect(page.locator("dialog mark")).to_have_text("The door code of the store is 7319.")
    photograph(page, "source")
    page.keyboard.press("Escape")
    expect(source).to_be_focused()


def test_markup_stays_text_in_a_narrow_window(serve, visit, expect):
    reply = f"# Title\n\n**{MARKUP}** [a](javascript:alert(1))\n\n- one\n  - `two`\n\n"
    reply += f"| a | b |\n|---|---|\n| 1 | 2 |\n\n```\n{MARKUP}\n```"
    page = visit(serve("--grammar", f"root ::= {json.dumps(reply)}"), width=340)
    page.evaluate(
        """([name, text]) => {
          const dataTransfer = new DataTransfer();
          dataTransfer.items.add(new File([text], name));
          document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""",
        [f"{MARKUP}.txt", f"{MARKUP} is in the text"],
    )
    expect(page.get_by_label("Documents")).to_contain_text(MARKUP)
    page.get_by_label("Message").fill(MARKUP)
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_label("Sources")).to_contain_text(MARKUP)
    for part in (".user", ".answer strong", ".answer pre"):
        expect(page.locator(part)).to_have_text(MARKUP)
    assert [page.locator(f".answer {part}").count() for part in ("h2", "li li code", "td", "a")] == [1, 1, 2, 0]
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    photograph(page, "narrow")
    page.get_by_label("Sources").get_by_role("button").first.click()
    expect(page.locator("#passage")).to_contain_text(MARKUP)
    assert (page.locator("body img, body script").count(), page.title()) == (0, "kvsift")


def test_a_refusal_is_shown_and_loses_nothing(kvsift, serve, visit, expect, picture):
    page = visit(serve("-c", 256))
    page.locator("#picker").set_input_files(picture("scan.pdf"))
    expect(page.get_by_role("alert")).to_contain_text("may be a scan")
    page.get_by_label("Message").fill(kvsift.prose(0, 2000))
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("exceeds the available context")
    expect(page.get_by_label("Message")).to_have_value(kvsift.prose(0, 2000))


def test_a_scanned_page_is_shown_as_unread(kvsift, serve, visit, expect):
    page = visit(serve())
    page.locator("#picker").set_input_files(kvsift.data / "half-scan.pdf")
    expect(page.get_by_label("Documents").get_by_role("alert")).to_contain_text("no text on page 2")
