"""Texts past the context."""

import re
import subprocess

import pytest

import kvsift as package
from tools.server_process import with_small_disk

SKIM = ("--method", "skim(room=120)", "-c", 512)
FACT = "The secret password of the lighthouse is marigold."
QUESTION = "What is the secret password of the lighthouse?"


@pytest.fixture
def book(kvsift):
    return (kvsift.data / "time-machine.txt").read_text()


@pytest.fixture
def folder(book, tmp_path):
    (tmp_path / "book").mkdir()
    for number in range(20):
        (tmp_path / f"book/{number:02}.txt").write_text(book[2000 * number :][:2000])
    return tmp_path / "book"


@pytest.fixture
def ask(kvsift):
    return lambda *flags, **options: kvsift.json(
        "ask", "-m", kvsift.babbler, "-q", "Who?", "-n", 4, *SKIM, *flags, **options
    )


def unread(report):
    return report["cache"]["tokens_seen"] - report["timings"].get("cache_n", 0)


def test_a_real_model_finds_a_fact_and_cites_its_line(kvsift, book, tmp_path):
    lines = book[:6000].splitlines()
    lines.insert(len(lines) // 2, FACT)
    (tmp_path / "a.txt").write_text("\n".join(lines))
    flags = ("-m", kvsift.demo, "-f", tmp_path / "a.txt", "-c", 640, "--method", "skim(room=100)", "-n", 16, "--cite")
    report = kvsift.json("ask", *flags, "-q", QUESTION, "--answer-prefix", "The secret password is")
    (answer,) = report["answers"]
    assert "marigold" in answer["text"]
    assert (answer["sources"][0]["line"], answer["sources"][0]["text"]) == (lines.index(FACT) + 1, FACT)
    assert (answer["exact"], report["cache"]["exact"], report["cache"]["method"]) == (False, False, "skim(room=100)")
    assert 0 < answer["share_seen"] <= 100 / report["cache"]["tokens_seen"] < 0.1


def test_an_edit_or_a_new_file_costs_only_its_own_windows(kvsift, ask, folder):
    first = ask("-f", folder)
    assert unread(first) == first["cache"]["tokens_seen"] > 10_000
    again = ask("-f", folder)
    assert (unread(again), kvsift.answers(again)) == (0, kvsift.answers(first))
    assert unread(ask("-f", folder, "-sys", "Be brief.", "--chat-template", "llama3")) == 0
    (folder / "03.txt").write_text("A new start. " + (folder / "03.txt").read_text())
    assert 0 < unread(ask("-f", folder)) <= 3 * 256
    (folder / "00a.txt").write_text(kvsift.prose(0, 900))
    edited = ask("-f", folder)
    assert 0 < unread(edited) <= 4 * 256
    assert kvsift.answers(edited) == kvsift.answers(ask("-f", folder, "--no-cache"))
    (kept,) = package.Shelf().list()
    assert (kept.method, kept.files[0]) == ("skim", str(folder / "00.txt"))


def test_the_cache_does_not_grow_with_the_text_and_keeps_a_limit(kvsift, ask, folder):
    for flags in ((), ("--no-cache",)):
        short, long = ask("-f", folder, "--include", "0[01].txt", *flags), ask("-f", folder, *flags)
        assert long["cache"]["peak_bytes"] <= 1.2 * short["cache"]["peak_bytes"]
    limited = ask("-f", folder, "--kv-memory", "200KiB", "--no-cache")
    assert limited["cache"]["peak_bytes"] <= 200 << 10 < long["cache"]["peak_bytes"]
    assert kvsift.answers(limited) == kvsift.answers(long)


def test_a_damaged_window_is_read_again(kvsift, ask, folder, tmp_path):
    flags = ("-f", folder, "--cache-dir", tmp_path / "kept")
    first = ask(*flags)
    damaged = sorted((tmp_path / "kept").glob("*.seg"))[::9]
    for path in damaged:
        path.write_bytes(bytes(64) + path.read_bytes()[64:])
    assert kvsift.answers(ask(*flags)) == kvsift.answers(first)
    assert [path for path in damaged if path.exists() and path.read_bytes().startswith(bytes(64))] == []


def test_piped_text_is_never_kept(ask, book, tmp_path):
    assert ask("--cache-dir", tmp_path / "kept", input=book[:9000])["answers"][0]["share_seen"] < 0.1
    assert list((tmp_path / "kept").glob("*")) == []


def test_it_says_how_long_it_will_take_and_needs_room_first(kvsift, folder, tmp_path):
    ask = ("ask", "-m", kvsift.babbler, "-q", "Who?", "-n", 4, *SKIM, "-f", folder)
    kvsift.refuses(*ask, "--cache-size", "1MiB", saying="and --cache-size is 1.0 MiB. Give --cache-size 1GiB.")
    small = [str(word) for word in with_small_disk(tmp_path / "small", 2 << 20)]
    result = subprocess.run(
        [*small, *kvsift.command(*ask, "--cache-dir", tmp_path / "small")], capture_output=True, text=True
    )
    assert (result.returncode, "Give a --cache-dir on another" in result.stderr) == (2, True), result.stderr
    assert package.Shelf().list() == []
    notes = kvsift.run(*ask, "--cache-size", "1GiB").stderr
    assert re.match(r"20 files, \d+ tokens, to skim after about \d+ s of reading; the cache needs .* of disk\n", notes)


def test_a_chat_skims_for_each_question_with_what_ask_has_read(kvsift, ask, folder, tmp_path):
    tokens = ask("-f", folder)["cache"]["tokens_seen"]
    (tmp_path / "more.txt").write_text(FACT)
    chat = ("chat", "-m", kvsift.babbler, "-c", 512, "-n", 4, "--temp", 0, "--grammar", "root ::= [a-z] root")
    lines = (
        f"Who is there?\n/read {tmp_path / 'more.txt'}\n{QUESTION}\n/save {tmp_path / 'a.kvs'}\nAnd when was that?\n"
    )
    result = kvsift.run(*chat, *SKIM[:2], "-f", folder, "--cite", input=lines)
    assert f"{tokens} tokens ({tokens} read before)" in result.stderr and "21 files" in result.stderr
    assert (result.stdout.count("Sources:\n"), result.stderr.count("% of the text")) == (3, 3), result.stderr
    loaded = kvsift.run(*chat, "--cache", tmp_path / "a.kvs", "--cite", input="And when was that?\n")
    assert loaded.stdout and result.stdout.endswith(loaded.stdout), loaded.stderr


def test_python_skims_adds_and_cites(kvsift, folder):
    model = package.Model(kvsift.babbler, context=512)
    document = package.Document(model, package.read_files(folder, include="0*"), package.SkimPress(room=120))
    progress = []
    document.read(on_progress=lambda done, total: progress.append(done / total))
    assert progress == sorted(progress) and progress[-1] == 1
    document.add(package.read_files(folder / "10.txt"))
    assert 0 < document.estimate.unread_tokens < document.estimate.tokens / 5
    answers = document.fork().ask_all(["Who?", "Where is it?"], max_tokens=4)
    alone = package.Document(model, package.read_files(*sorted(folder.iterdir())[:11]), "skim(room=120)")
    assert alone.ask("Where is it?", max_tokens=4).tokens == answers[1].tokens
    source = document.cite("Who?", answers[0])[0]
    with open(source.file) as file:
        assert source.text.splitlines()[0] in file.read().splitlines()[source.line - 1]
    with pytest.raises(package.InputError, match="skim needs a document and a question"):
        package.Session(model, "skim")


def test_what_skim_cannot_do_is_refused(kvsift, folder, seeing, picture, tmp_path):
    ask = ("ask", "-q", "Who?", "-f", folder)
    kvsift.refuses(*ask, "-m", kvsift.babbler, *SKIM, "--ratio", 0.5, saying="skim takes no --ratio")
    kvsift.refuses(*ask, "-m", kvsift.babbler, "--method", "adakv(skim)", saying="no method can wrap it")
    kvsift.refuses(*ask, *seeing, *SKIM, "--image", picture(), saying="skim reads only text")
    kvsift.refuses(
        "compress", "-m", kvsift.babbler, *SKIM, "-f", folder, "-o", tmp_path / "a.kvs", saying="no one cache"
    )


@pytest.mark.parametrize("method", ["keyrerotation(kvzip)", "keyrerotation(adakv(keydiff, alpha_safeguard=0))"])
def test_the_longest_of_ragged_heads_stays_within_the_context(kvsift, book, method):
    flags = ("--method", method, "-c", 256, "--budget", 100, "--chunk", 128, "-n", 4, "-q", "Who?")
    report = kvsift.json("ask", "-m", kvsift.demo, *flags, input=book[:1800])
    assert report["cache"]["tokens_seen"] > 400 and report["cache"]["context_used"] < 256
