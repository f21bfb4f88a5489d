import contextlib
import os
import pty
import signal
import subprocess
import time

import pytest

import kvsift as package

NOTE = "The ferry leaves at nine.\n\nThe keeper's dog is named Pepper.\nThe lamp is green.\n"
QUESTION = "What is the dog's name?"


def ask(kvsift, *args, **options):
    return kvsift.json("ask", "-m", kvsift.demo, "-q", QUESTION, "-n", 16, *args, **options)


def test_ask_answers_from_standard_input(kvsift):
    result = ask(kvsift, "-f", "-", "--method", "kvzip", "--ratio", 0.9, input=NOTE)
    assert "Pepper" in result["answers"][0]["text"]
    assert result["cache"]["ratio"] == 0, "a short prompt is left alone"
    assert result["cache"]["full_bytes"] == result["cache"]["tokens_seen"] * 30 * 3 * 64 * 2 * 2
    assert {"prompt_n", "prompt_per_second", "predicted_n", "predicted_per_second"} <= result["timings"].keys()


def test_answers_go_to_stdout_and_the_summary_to_stderr(kvsift):
    prefix = ["--answer-prefix", "The dog is named"]
    result = kvsift.run("ask", "-m", kvsift.demo, "-f", "-", "-q", QUESTION, "-n", 1, *prefix, input=NOTE)
    assert result.stdout == " Pepper\n"
    assert all(words in result.stderr.splitlines()[-1] for words in ["tokens seen", "entries kept", "iB", "tokens/s"])


def test_a_windows_file_reads_like_a_clean_one(kvsift, tmp_path):
    path = tmp_path / "NOTE.TXT"
    path.write_bytes(f"\n{NOTE}\n\n".replace("\n", "\r\n").encode("utf-8-sig"))
    saved, clean = ask(kvsift, "-f", path), ask(kvsift, "-f", "-", input=NOTE)
    assert kvsift.answers(saved) == kvsift.answers(clean)
    assert saved["cache"] == clean["cache"]


def test_questions_stay_as_typed(kvsift):
    questions = ["[a,b]", "-ctk", 'say "hi", twice']
    result = ask(kvsift, "-f", "-", *[arg for question in questions for arg in ("-q", question)], input=NOTE)
    assert [answer["question"] for answer in result["answers"]] == [QUESTION, *questions]


def test_sampling_flags(kvsift):
    def text(*args):
        return kvsift.json("run", "-m", kvsift.demo, "-p", "The capital of France is", "-n", 16, *args)["text"]

    greedy = text("--temp", 0)
    assert greedy.startswith(" Paris")
    assert text("--top-k", 1) == text("--top-p", 0) == text("--min-p", 1) == greedy
    assert text("--temp", 0, "--repeat-penalty", 5) != greedy
    assert text("-s", 1, "--temp", 2) == text("-s", 1, "--temp", 2) != text("-s", 2, "--temp", 2)


def test_generation_stops_at_the_end_of_the_context(kvsift):
    result = kvsift.json("run", "-m", kvsift.demo, "-p", "One, two,", "-c", 20, "-n", -1, "--ignore-eos")
    assert (result["stop"], result["cache"]["tokens_seen"]) == ("context", 20)


def test_a_terminal_shows_progress(kvsift):
    leader, follower = pty.openpty()
    command = kvsift.command("run", "-m", kvsift.demo, "-p", NOTE, "-n", 1, "-ub", 8)
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=follower, check=True)
    os.close(follower)
    shown = b""
    with contextlib.suppress(OSError):  # Linux ends a closed terminal with EIO.
        while block := os.read(leader, 4096):
            shown += block
    assert b"\rreading [#" in shown


def test_output_streams_and_ctrl_c_stops_it(kvsift):
    command = kvsift.command("run", "-m", kvsift.demo, "-p", "Once", "--ignore-eos")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1)
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=30) == 130
        assert process.stderr.read().strip() == b"kvsift: interrupted"


def test_with_no_conda_tool_make_takes_rattler(kvsift):
    command = ["make", "-n", "--always-make", "CONDA=", "CMAKE_PREFIX_PATH=", "build/env/.ready"]
    steps = subprocess.check_output(command, cwd=kvsift.root, text=True, env={"PATH": os.environ["PATH"]})
    assert "env/rattler.txt" in steps and "tools/create_environment.py" in steps


def test_the_version_is_the_packages(kvsift):
    assert kvsift.run("--version").stdout == f"kvsift {package.__version__}\n"


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("co", "compress completion"),
        ("ask -ct", "-ctk -ctv"),
        ("inspect --ht", "--html"),
        ("run --method kn", "knorm"),
        ("ask -f x", ""),
    ],
)
def test_completion_in_bash(kvsift, line, offered):
    script = kvsift.run("completion", "bash").stdout
    script += f"COMP_WORDS=(kvsift {line}); COMP_CWORD={len(line.split())}; _kvsift; echo ${{COMPREPLY[*]}}"
    assert subprocess.check_output(["bash", "-c", script], text=True).strip() == offered
