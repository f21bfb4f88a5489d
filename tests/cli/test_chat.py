import os
import pty
import re
import select
import signal
import subprocess

import pytest

from tools.server_process import wait_until

WORDS = ("-n", 8, "--temp", 0, "--grammar", "root ::= [a-z ] root")


@pytest.fixture
def chat(kvsift):
    """Returns the answers, and the notes."""

    def run(*lines, flags=()):
        result = kvsift.run("chat", "-m", kvsift.babbler, *WORDS, *flags, input="\n".join(map(str, lines)) + "\n")
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines(), result.stderr

    return run


def test_regen_and_undo_go_back(chat):
    (first, second), _ = chat("Hello", "Who cooks?")
    answers, notes = chat("Hello", "/regen", "Is it cold?", "/undo", "Who cooks?", "/stats")
    assert [*answers[:2], answers[3]] == [first, first, second]
    assert int(re.search(r"reused (\d+)", notes)[1]) > 30
    assert chat("Hello", flags=("-sys", "Be brief."))[0] != [first]


def test_a_saved_chat_goes_on_without_reading_again(kvsift, chat, tmp_path):
    document, saved = tmp_path / "a document.txt", tmp_path / "chat.kvs"
    document.write_text(kvsift.prose(0, 3000))
    answers, _ = chat(
        f"/read {document}", "Who cooks?", f"/save {saved}", "When?", flags=("--method", "kvzip", "--ratio", 0.5)
    )
    resumed, notes = chat(f"/load {saved}", "When?", "/stats")
    assert resumed == answers[1:]
    read, reused = map(int, re.search(r"read (\d+) tokens and reused (\d+)", notes).groups())
    assert read < 30 < 900 < reused


def test_a_mistake_loses_nothing(kvsift, chat, tmp_path):
    mistakes = {
        f"/read {tmp_path / 'missing'}": "missing",
        f"/load {kvsift.handbook}": "not a kvsift cache file",
        f"/save {tmp_path}": "cannot write",
        "/redo": "no such command",
        "word " * 9000: "exceeds the available context size",
    }
    answers, notes = chat("/undo", "Hello", *mistakes, "Who cooks?")
    assert answers == chat("Hello", "Who cooks?")[0]
    assert all(words in notes for words in ["nothing to undo", *mistakes.values()])


def test_windows_lines_are_the_same(chat):
    assert chat("\ufeffHello\r", "\r", "Who\\\r", "cooks?\r")[0] == chat("Hello", "Who\\", "cooks?")[0]


def test_a_budget_outlasts_the_context(kvsift, chat):
    lines = [kvsift.prose(start, 600).replace("\n", " ") for start in range(0, 7200, 600)]
    answers, notes = chat(*lines, "/stats", flags=("-c", 512, "--context-shift", "--budget", 200))
    assert len(answers) == 12 and all(answers)
    assert int(re.search(r"(\d+) tokens seen", notes)[1]) > 2000


def test_a_terminal_has_editing_history_and_ctrl_c(kvsift, tmp_path):
    terminal, device = pty.openpty()
    flags = ("--grammar", "root ::= [a-z ] root", "--budget", 128, "--method", "tova", "-t", 1)
    command = kvsift.command("chat", "-m", kvsift.babbler, *flags)
    process = subprocess.Popen(command, stdin=device, stdout=device, stderr=device, env=os.environ | {"TERM": "xterm"})

    def expect(pattern):
        shown = bytearray()

        def has_come():
            if select.select([terminal], [], [], 0)[0]:
                shown.extend(os.read(terminal, 65536))
            return re.search(pattern, shown, re.DOTALL)

        wait_until(has_come, 60)

    try:
        expect(b"> ")
        for keys in ("Hllé\x01\x1b[Ce\n", "\x1b[A again\n"):
            os.write(terminal, keys.encode())
            expect(b"[a-z ]{40}")
            process.send_signal(signal.SIGINT)
            expect(b"stopped.*> ")
        os.write(terminal, f"/save {tmp_path / 'chat.kvs'}\n".encode())
        expect(b"saved.*> ")
        os.write(terminal, b"\x04")
        assert process.wait(60) == 0
    finally:
        process.kill()
    assert "user\nHellé again<|im_end|>".encode() in (tmp_path / "chat.kvs").read_bytes()
