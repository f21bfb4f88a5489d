"""No text is read twice: by `ask` again, by `compress --cache`, or by another command."""

import os
import re
import signal
import stat
import subprocess
import time

import pytest

from tools.server_process import ServerProcess

EXACT = ("-ctk", "f32", "-ctv", "f32")
KVZIP = ("--method", "kvzip", "--ratio", 0.5)
KVZIP_BUDGET = ("--method", "kvzip", "--budget", 200)
WORDS = ("-n", 8, "--temp", 0, "--grammar", "root ::= [a-z ] root")


@pytest.fixture
def shelf(tmp_path):
    return tmp_path / "shelf"


@pytest.fixture
def ask(kvsift, shelf):
    def run(*flags, model=kvsift.babbler):
        return kvsift.json("ask", "-m", model, "-q", "Who?", *WORDS, "--cache-dir", shelf, *flags)

    return run


@pytest.fixture
def folder(kvsift, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(3):
        (tmp_path / f"in/{number}.txt").write_text(kvsift.prose(900 * number, 900))
    return tmp_path / "in"


def cached(report):
    return report["timings"].get("cache_n", 0)


def text_of(report):
    return report["answers"][0]["text"]


@pytest.mark.parametrize("size", [(), ("--kv-memory", "600KB"), KVZIP, ("--method", "h2o", "--budget", 200)])
def test_asking_again_reads_nothing(ask, folder, shelf, size):
    first, again = ask("-f", folder, *EXACT, *size), ask("-f", folder, *EXACT, *size)
    assert (cached(first), cached(again)) == (0, first["cache"]["tokens_seen"])
    assert (text_of(again), again["cache"]["exact"]) == (text_of(first), first["cache"]["exact"])
    assert cached(ask("-f", folder, *size)) == cached(ask("-f", folder, *EXACT, *size, "-sys", "Be brief.")) == 0
    assert cached(ask("-f", folder, *EXACT, *size, "--no-cache")) == 0
    assert {stat.S_IMODE(path.stat().st_mode) for path in shelf.iterdir()} == {0o600}
    assert stat.S_IMODE(shelf.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("family", "size"), [("llama3", ()), ("llama3", ("--kv-memory", "700KB")), ("qwen35", ()), ("gemma3", ())]
)
def test_only_what_changed_is_read(kvsift, ask, folder, family, size):
    def reused():
        got, expected = (
            ask("-f", folder, *EXACT, *size, *flags, model=kvsift.family(family)) for flags in ((), ("--no-cache",))
        )
        assert text_of(got) == text_of(expected)
        return cached(got), got["cache"]["tokens_seen"]

    _, three = reused()
    (folder / "3.txt").write_text(kvsift.prose(3000, 900))
    assert reused()[0] == three
    (folder / "3.txt").write_text(kvsift.prose(4000, 900))
    assert reused()[0] >= three
    (folder / "3.txt").unlink()
    assert reused() == (three, three)


def test_the_shelf_keeps_to_its_size_and_can_be_listed_and_cleared(kvsift, ask, folder, shelf):
    def listed():
        return kvsift.json("cache", "list", "--cache-dir", shelf)["caches"]

    ask("-f", folder / "0.txt")
    limit = int(2.6 * listed()[0]["bytes"])
    for number in (1, 0, 2):
        ask("-f", folder / f"{number}.txt", "--cache-size", limit)
    assert [cache["files"] for cache in listed()] == [[str(folder / "2.txt")], [str(folder / "0.txt")]]
    assert "2.txt" in kvsift.run("cache", "list", "--cache-dir", shelf).stdout
    (shelf / "mine.kvs").write_text("another's")
    assert 0 < kvsift.json("cache", "clear", "--cache-dir", shelf)["freed_bytes"] <= limit
    assert os.listdir(shelf) == ["mine.kvs"]


def test_a_damaged_cache_or_a_folder_that_cannot_be_written_costs_only_the_reuse(kvsift, ask, folder, shelf):
    expected = text_of(ask("-f", folder))
    path = max(shelf.iterdir(), key=lambda each: each.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert [(text_of(got), cached(got) > 0) for got in (ask("-f", folder), ask("-f", folder))] == [
        (expected, False),
        (expected, True),
    ]
    result = kvsift.run("ask", "-m", kvsift.babbler, "-q", "Who?", *WORDS, "-f", folder, "--cache-dir", path / "below")
    assert (result.returncode, result.stdout) == (0, expected + "\n")
    assert "not kept for next time: cannot write" in result.stderr


def test_piped_text_is_kept_only_by_compress(kvsift, shelf, tmp_path):
    for source in ((), ("-f", "-"), ("-f", "/dev/stdin")):
        kvsift.json("ask", "-m", kvsift.babbler, "-q", "Who?", *WORDS, *source, "--cache-dir", shelf, input="A secret.")
    assert list(shelf.glob("*")) == []
    kvsift.json("compress", "-m", kvsift.babbler, "-o", tmp_path / "a.kvs", input="A secret.")
    assert kvsift.json("inspect", tmp_path / "a.kvs")["cache"]["tokens_seen"] > 2


@pytest.mark.parametrize(("days", "left"), [(29, 2), (31, 1)])
def test_a_cache_expires_after_thirty_days_unused(kvsift, ask, folder, shelf, days, left):
    ask("-f", folder / "0.txt")
    for path in shelf.iterdir():
        os.utime(path, (time.time() - days * 86400,) * 2)
    ask("-f", folder / "1.txt")
    assert len(list(shelf.glob("*.seg"))) == len(kvsift.json("cache", "list", "--cache-dir", shelf)["caches"]) == left


@pytest.mark.parametrize(
    "size", [(), ("--kv-memory", "600KB"), ("--ratio", 0.5), ("--budget", 200), KVZIP, KVZIP_BUDGET]
)
def test_a_saved_cache_is_extended_in_place(kvsift, ask, folder, tmp_path, size):
    saved = tmp_path / "a.kvs"
    first, second, third = (("-f", folder / f"{number}.txt") for number in range(3))
    old = kvsift.json("compress", "-m", kvsift.babbler, *first, *second, "-o", saved, *EXACT, *size)
    new = kvsift.json("compress", "-m", kvsift.babbler, "--cache", saved, *third, "-o", saved)
    assert new["timings"]["prompt_n"] == new["cache"]["tokens_seen"] - old["cache"]["tokens_seen"]
    got, expected = ask("--cache", saved), ask("-f", folder, *EXACT, *size)
    assert got["cache"]["tokens_seen"] == expected["cache"]["tokens_seen"]
    assert got["cache"]["exact"] == expected["cache"]["exact"] == ("--method" not in size)
    if "--method" in size:
        # It has cut once more, so it keeps as many entries, but others.
        assert got["cache"]["entries_mean"] == pytest.approx(expected["cache"]["entries_mean"], abs=2)
    else:
        assert text_of(got) == text_of(expected)


@pytest.mark.parametrize("size", [(), ("--ratio", 0.5), KVZIP])
@pytest.mark.parametrize("kind", ["document", "conversation"])
def test_any_saved_cache_answers_alike_in_ask_chat_and_serve(kvsift, ask, folder, tmp_path, kind, size):
    def chat(*lines, flags):
        result = kvsift.run("chat", "-m", kvsift.babbler, *WORDS, *flags, input="\n".join(lines) + "\n")
        assert "kvsift:" not in result.stderr
        return result.stdout.splitlines(), result.stderr

    saved, later = tmp_path / "a.kvs", tmp_path / "b.kvs"
    if kind == "document":
        kvsift.json("compress", "-m", kvsift.babbler, "-f", folder, "-o", saved, *EXACT, *size)
    else:
        chat("Hello", f"/save {saved}", flags=("-f", folder, *EXACT, *size))
    tokens = kvsift.json("inspect", saved)["cache"]["tokens_seen"]
    expected = text_of(ask("--cache", saved))
    answers, notes = chat("Who?", "/stats", f"/save {later}", "When?", flags=("--cache", saved))
    read, reused = map(int, re.search(r"read (\d+) tokens and reused (\d+)", notes).groups())
    assert (answers[0], read < 30) == (expected, True)
    # A conversation's last reply may tokenise otherwise than it was drawn.
    assert reused == tokens or kind != "document"
    assert chat(f"/load {later}", "When?", flags=())[0] == answers[1:]
    with ServerProcess(kvsift.command("serve", "-m", kvsift.babbler, "--port", 0, "--cache", saved)) as server:
        question = {"role": "user", "content": "Who?"}
        reply = server.chat([question], grammar=WORDS[-1])
        assert (reply["choices"][0]["message"]["content"], reply["timings"]["cache_n"]) == (expected, tokens)
        assert server.chat([{"role": "system", "content": "Be brief."}, question])["timings"]["cache_n"] >= tokens


def test_what_was_read_before_ctrl_c_is_kept(kvsift, shelf, tmp_path):
    (tmp_path / "a.txt").write_text(kvsift.prose(0, 5000))
    flags = ("ask", "-m", kvsift.demo, "-f", tmp_path / "a.txt", "-q", "Who?", "-n", 1, "--cache-dir", shelf, "-ub", 64)
    terminal, screen = os.openpty()
    with subprocess.Popen(kvsift.command(*flags), stderr=screen) as process:
        shown = b""
        while not any(2 * int(done) > int(total) for done, total in re.findall(rb"(\d+)/(\d+) ", shown)):
            shown += os.read(terminal, 4096)
        process.send_signal(signal.SIGINT)
    assert process.returncode in (130, -signal.SIGINT)
    report = kvsift.json(*flags)
    assert 0.4 <= cached(report) / report["cache"]["tokens_seen"] < 1
