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
# The babbler's replies are then short, and can come back in a prompt.
BRIEF = ("--grammar", 'root ::= "**" [a-z]{12} "**"')
# The browser finds this name on loopback, but does not trust it as it does localhost.
PLAIN_HOST = "chat.test"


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
        flags = [
            "--no-sandbox",
            f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        # Pages are tabs of one profile, so they share its storage.
        profile = browser.new_context()
        expect.set_options(timeout=patience)

        def open_page(server, width=900, host="127.0.0.1", script=""):
            url = server.url.replace("127.0.0.1", host)
            page = profile.new_page()
            page.set_viewport_size({"width": width, "height": 520})
            page.set_default_timeout(patience)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
            page.on("dialog", lambda dialog: dialog.accept())
            # From the start, or a key press could come before the browser knows.
            page.on("filechooser", lambda _: None)
            if script:
                page.add_init_script(script)
            page.goto(url)
            return page

        yield open_page
    assert faults == []


def photograph(page, name):
    if folder := os.environ.get("KVSIFT_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def button(page, name):
    # A click in a tab that is behind another takes a second.
    page.bring_to_front()
    return page.get_by_role("button", name=name, exact=True)


def request_of(page, action):
    """Does what asks a question, waits for the outcome, and returns what was sent."""
    with page.expect_request("**/v1/chat/completions") as sent:
        action()
    button(page, "Send").wait_for()
    return sent.value.post_data_json


def say(page, text):
    page.get_by_label("Message").fill(text)
    return request_of(page, lambda: page.keyboard.press("Enter"))


def contents(request):
    return [message["content"] for message in request["messages"]]


def attach(page, name, text):
    page.locator("#picker").set_input_files({"name": name, "mimeType": "text/plain", "buffer": text.encode()})
    button(page, f"Remove {name}").wait_for()


def titles(page):
    """The list opens only once every write has ended."""
    button(page, "Chats").click()
    page.get_by_role("dialog").wait_for()
    found = page.locator("#chats .title").all_text_contents()
    button(page, "Close").click()
    return found


def choose(page, name):
    button(page, "Chats").click()
    button(page, name).click()


def reload(page):
    titles(page)
    page.reload()


def adjust(page, fields):
    button(page, "Settings").click()
    for label, value in fields.items():
        page.get_by_label(label).fill(value)
    button(page, "Save").click()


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


def test_a_document_past_the_context_is_skimmed_once_that_is_chosen(kvsift, serve, visit, expect, tmp_path):
    (tmp_path / "long.txt").write_text(kvsift.prose(0, 6000))
    page = visit(serve("-c", 512, "-n", 8))
    page.locator("input[type=file]").set_input_files(tmp_path / "long.txt")
    expect(page.get_by_label("Documents")).to_contain_text("long.txt")
    button(page, "Settings").click()
    page.get_by_label("Skimming").select_option("skim")
    button(page, "Save").click()
    page.get_by_label("Message").fill("Who?")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_contain_text("of the text")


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


def test_a_reload_keeps_the_chat_and_its_documents(serve, visit, expect):
    page = visit(serve(*BRIEF))
    attach(page, "notes.txt", PAGES[1])
    first = say(page, MARKUP)
    shown, answer = page.locator("article").inner_html(), page.locator(".answer").text_content()
    reload(page)
    expect(page.locator(".user")).to_have_text(MARKUP)
    assert page.locator("article").inner_html() == shown
    second = say(page, "And then?")
    assert second["documents"] == first["documents"] != []
    assert contents(second) == [MARKUP, f"**{answer}**", "And then?"]
    assert titles(page) == [MARKUP[:80]]

    button(page, "Remove notes.txt").click()
    reload(page)
    page.get_by_label("Sources").get_by_role("button").first.click()
    expect(page.locator("#passage")).to_have_text(PAGES[1])
    expect(page.get_by_label("Documents")).to_be_empty()
    assert page.locator("body img, body script").count() == 0


def test_a_document_too_large_for_local_storage_is_kept(serve, visit):
    page = visit(serve())
    document = {"name": "big.txt", "text": "word " * 1_500_000, "page_starts": [], "warnings": [], "tokens": 1}
    # The server would take long to count and read so many tokens.
    page.route("**/documents?*", lambda route: route.fulfill(json=document))
    page.route("**/v1/chat/completions", lambda route: route.fulfill(status=400))
    attach(page, "big.txt", "word")
    reload(page)
    button(page, "Remove big.txt").wait_for()
    is_whole = say(page, "Well?")["documents"] == [document]
    assert is_whole


def test_chats_are_started_switched_and_deleted(serve, visit, expect):
    page = visit(serve(*BRIEF), width=340)
    attach(page, "notes.txt", PAGES[0])
    say(page, "one")
    button(page, "New chat").click()
    attach(page, "more.txt", PAGES[2])
    request = say(page, "two")
    assert (contents(request), [file["name"] for file in request["documents"]]) == (["two"], ["notes.txt", "more.txt"])
    assert titles(page) == ["two", "one"]
    choose(page, "one")
    expect(page.locator(".user")).to_have_text(["one"])
    reload(page)
    expect(page.locator(".user")).to_have_text(["one"])
    expect(page.get_by_label("Documents")).not_to_contain_text("more.txt")

    choose(page, "Delete one")
    expect(page.locator("#chats .title")).to_have_text(["two"])
    expect(page.locator(".user, #documents li")).to_have_count(0)
    photograph(page, "chats")
    page.reload()
    assert titles(page) == ["two"]


def test_an_answer_under_way_stays_with_its_chat(serve, visit, expect):
    page = visit(serve("--grammar", "root ::= [a-z] root"))
    page.get_by_label("Message").fill("endless")
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).not_to_be_empty()
    begun = page.locator(".answer").text_content()
    button(page, "New chat").click()
    button(page, "Send").wait_for()
    expect(page.locator("article")).to_have_count(0)
    reload(page)
    choose(page, "endless")
    expect(page.locator(".answer")).to_contain_text(begun)


def test_two_tabs_keep_each_others_turns(serve, visit, expect):
    server = serve(*BRIEF)
    left, right = visit(server), visit(server)
    say(left, "shared")
    say(right, "apart")
    assert titles(left) == titles(right) == ["apart", "shared"]
    choose(right, "shared")
    expect(right.locator(".user")).to_have_text(["shared"])
    say(left, "left")
    titles(left)
    say(right, "right")
    expect(right.get_by_role("alert")).to_contain_text("separate copy")
    for page, last in ((left, "left"), (right, "right")):
        reload(page)
        expect(page.locator(".user")).to_have_text(["shared", last])
    assert titles(left) == ["shared", "shared", "apart"]


def test_a_failed_write_is_told_and_tried_again(serve, visit, expect):
    script = """const put = IDBObjectStore.prototype.put;
    IDBObjectStore.prototype.put = function (value) {
      if (window.isFull) throw new DOMException("", "QuotaExceededError");
      return put.call(this, value);
    };"""
    page = visit(serve(*BRIEF), script=script)
    say(page, "one")
    titles(page)
    page.evaluate("window.isFull = true")
    say(page, "more")
    expect(page.get_by_role("alert")).to_contain_text("storage is full")
    button(page, "New chat").click()
    page.evaluate("window.isFull = false")
    say(page, "two")
    expect(page.get_by_role("alert")).to_have_count(0)
    reload(page)
    choose(page, "one")
    expect(page.locator(".user")).to_have_text(["one", "more"])


def test_chats_stay_in_memory_where_storage_is_blocked(serve, visit, expect):
    script = """for (const name of ["indexedDB", "sessionStorage"]) {
      Object.defineProperty(window, name, { get() { throw new DOMException("Denied.", "SecurityError"); } });
    }"""
    page = visit(serve(*BRIEF), script=script)
    say(page, "one")
    expect(page.get_by_role("alert")).to_contain_text("could not save")
    button(page, "New chat").click()
    say(page, "two")
    choose(page, "one")
    expect(page.locator(".user")).to_have_text(["one"])
    with page.expect_event("dialog") as warning:
        page.reload()
    assert warning.value.type == "beforeunload"


def test_the_key_stays_in_its_tab(serve, visit, expect):
    server = serve(*BRIEF, "--api-key", "secret")
    page = visit(server)
    page.get_by_label("API key").fill("secret")
    page.keyboard.press("Enter")
    expect(page.get_by_label("API key")).to_be_hidden()
    say(page, "one")
    reload(page)
    expect(page.locator("#room")).to_contain_text("Memory")
    stored = json.dumps(page.context.storage_state(indexed_db=True))
    assert '"one"' in stored
    assert "secret" not in stored
    expect(visit(server).get_by_label("API key")).to_be_focused()


def test_an_edit_replaces_what_follows_unless_it_is_refused(kvsift, serve, visit, expect):
    page = visit(serve(*BRIEF, "-c", 256))
    say(page, "one")
    before = contents(say(page, "two"))
    say(page, "three")
    editor = page.get_by_label("Edited question")
    button(page, "Edit").nth(1).click()
    editor.fill(kvsift.prose(0, 2000))
    request_of(page, button(page, "Ask again").click)
    expect(page.get_by_role("alert")).to_contain_text("exceeds the available context")
    expect(editor).to_have_value(kvsift.prose(0, 2000))
    photograph(page, "edit")
    page.keyboard.press("Escape")
    expect(page.locator(".user:visible")).to_have_text(["one", "two", "three"])

    page.keyboard.press("Enter")
    expect(editor).to_have_value("two")
    editor.fill("other")
    assert contents(request_of(page, lambda: editor.press("Enter"))) == [*before[:2], "other"]
    expect(page.locator(".user")).to_have_text(["one", "other"])
    reload(page)
    expect(page.locator(".user")).to_have_text(["one", "other"])


def test_an_answer_is_regenerated(serve, visit, expect):
    page = visit(serve(*BRIEF, "--temp", 5))
    say(page, "one")
    request = say(page, "two")
    before = page.locator(".answer").all_text_contents()
    page.get_by_label("Message").fill("a draft")
    assert request_of(page, button(page, "Regenerate").last.click) == request
    expect(page.get_by_label("Message")).to_have_value("a draft")
    first, second = page.locator(".answer").all_text_contents()
    assert first == before[0]
    assert second != before[1]
    reload(page)
    expect(page.locator(".answer")).to_have_text([first, second])
    with page.expect_event("dialog"):
        assert contents(request_of(page, button(page, "Regenerate").first.click)) == ["one"]
    expect(page.locator(".user")).to_have_text(["one"])


@pytest.mark.parametrize("host", ["127.0.0.1", PLAIN_HOST])
def test_an_answer_is_copied_as_markdown(serve, visit, expect, host):
    page = visit(serve(*BRIEF, "--allow-origin", "*"), host=host)
    assert page.evaluate("'clipboard' in navigator") == (host != PLAIN_HOST)
    say(page, "one")
    button(page, "Copy").click()
    expect(button(page, "Copied")).to_be_focused()
    page.get_by_label("Message").press("ControlOrMeta+V")
    expect(page.get_by_label("Message")).to_have_value(f"**{page.locator('.answer').text_content()}**")


def test_settings_are_sent_and_kept_and_blank_ones_left_out(serve, visit, expect):
    page = visit(serve(*BRIEF, "--strict"), width=340)
    plain = say(page, "one")
    assert set(plain) == {"messages", "documents", "stream", "return_progress"}
    attach(page, "notes.txt", PAGES[0])
    fields = {"System prompt": "Be brief.", "Temperature": "0", "Top-p": "0.5", "Top-k": "7", "Min-p": "0.25"}
    fields |= {"Most tokens": "4", "Seed": "0"}
    adjust(page, fields | {"Top-p": "2"})
    expect(page.get_by_label("Top-p")).to_be_focused()
    photograph(page, "settings")
    button(page, "Cancel").click()
    adjust(page, fields)
    button(page, "New chat").click()
    reload(page)
    button(page, "Remove notes.txt").wait_for()
    request = say(page, "two")
    sampling = {name: request[name] for name in request.keys() - plain.keys()}
    assert sampling == {"temperature": 0, "top_p": 0.5, "top_k": 7, "min_p": 0.25, "max_tokens": 4, "seed": 0}
    assert request["messages"] == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "two"}]
    expect(page.locator(".verdict")).to_contain_text("cut short")
    expect(page.get_by_role("alert")).to_have_count(0)

    adjust(page, dict.fromkeys(fields, ""))
    request = request_of(page, button(page, "Regenerate").click)
    assert (request.keys(), contents(request)) == (plain.keys(), ["two"])
