"""The default as the command shows it."""

import os
import re
import subprocess

import pytest

F32 = ["-ctk", "f32", "-ctv", "f32"]
NOWHERE = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "TMPDIR"], "/proc/none")


@pytest.fixture
def asking(kvsift, tmp_path):
    (tmp_path / "text.txt").write_text(kvsift.prose(0, 6000))
    return ["ask", "-m", kvsift.babbler, "-f", tmp_path / "text.txt", "-q", "Why?", "-n", 30, "--ignore-eos"]


def test_a_real_model_answers_as_the_whole_cache_does_and_accepts_most_drafts(kvsift):
    command = ["ask", "-m", kvsift.demo_f32, "-f", "-", "-q", "Summarise the text.", "-n", 40, "--ignore-eos", *F32]
    whole = kvsift.json(*command, "--method", "none", input=kvsift.prose(0, 3600))
    limit = whole["cache"]["bytes"] // 3
    exact = kvsift.json(*command, "--kv-memory", limit, input=kvsift.prose(0, 3600))
    assert exact["answers"][0]["text"] == whole["answers"][0]["text"]
    cache, timings = exact["cache"], exact["timings"]
    assert (cache["method"], cache["exact"], whole["cache"]["exact"]) == ("exact", True, True)
    assert cache["peak_bytes"] <= limit < cache["disk_bytes"] < cache["disk_read_bytes"]
    assert timings["draft_n"] >= timings["draft_n_accepted"] > 3 * timings["draft_n_rejected"]


def test_the_closing_line_says_whether_the_answer_is_exact(kvsift, asking):
    closing = kvsift.run(*asking, "--kv-memory", "400KB").stderr
    assert re.search(r"on disk; .*; exact, \d+ of \d+ drafted tokens accepted\n$", closing)
    assert kvsift.run(*asking, "--no-lookup").stderr.endswith("tokens/s; exact\n")
    for flags in (["--ratio", 0.5], ["--method", "recall"], ["--method", "think(0.5)"]):
        assert kvsift.run(*asking, *flags).stderr.endswith("; not exact\n")


def test_a_repeated_text_is_drafted_in_memory_unless_lookup_is_off(kvsift):
    command = ["run", "-m", kvsift.demo_f32, "-p", "one two three four five six " * 4, "-n", 18, "--temp", 0, *F32]
    quoting, stepping = kvsift.json(*command), kvsift.json(*command, "--no-lookup")
    assert quoting["text"] == stepping["text"]
    assert quoting["timings"]["draft_n_accepted"] > 9
    assert stepping["timings"]["draft_n"] == 0


def test_a_saved_cache_takes_any_limit(kvsift, asking, tmp_path):
    saved = tmp_path / "text.kvs"
    assert kvsift.json("compress", *asking[1:5], *F32, "-o", saved)["cache"]["disk_bytes"] == 0
    reply = kvsift.json(*asking[:3], *asking[5:], "--cache", saved, "--kv-memory", "600KB")
    assert reply["cache"]["peak_bytes"] <= 600_000 < reply["cache"]["disk_bytes"]
    assert reply["answers"][0]["text"] == kvsift.json(*asking, *F32, "--method", "none")["answers"][0]["text"]


def test_with_no_folder_to_write_only_the_default_evicts_and_says_so(kvsift, asking):
    result = kvsift.run(*asking, "-q", "When?", "--kv-memory", "500KB", env=NOWHERE)
    assert result.returncode == 0
    assert result.stderr.count("no folder can be written") == 1
    assert result.stderr.endswith("; not exact\n")
    assert kvsift.json(*asking, env=NOWHERE)["cache"]["exact"]
    kvsift.refuses(*asking, "--kv-memory", "500KB", "--method", "exact", env=NOWHERE, saying="--spill-dir")
    kvsift.refuses(*asking, "--kv-memory", "500KB", "--spill-size", "600KB", saying="--spill-size", code=1)


def test_a_chat_that_outgrows_the_context_says_so_once_and_goes_on(kvsift):
    turns = "".join(kvsift.prose(700 * turn, 700).replace("\n", " ") + "\n/stats\n" for turn in range(7))
    result = kvsift.run("chat", "-m", kvsift.babbler, "-c", 1024, "-n", 4, "--kv-memory", "400KB", input=turns)
    verdicts = re.findall(r"; (exact|not exact)", result.stderr)
    assert (len(verdicts), verdicts[0], verdicts[-1]) == (7, "exact", "not exact")
    assert result.stderr.count("outgrown the model's context") == 1
    assert int(re.findall(r"the last turn read (\d+)", result.stderr)[-1]) < 400


def test_a_killed_process_leaves_nothing(kvsift, asking, tmp_path):
    folder = tmp_path / "spill"
    command = kvsift.command(*asking[:7], "-n", 100000, "--ignore-eos", "--kv-memory", "400KB", "--spill-dir", folder)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(1)
        process.kill()
    assert list(folder.iterdir()) == []


def test_eval_reports_acceptance(kvsift, tmp_path):
    command = ["eval", "-m", kvsift.babbler, "--task", "passkey", "--length", 700, "--samples", 2, "--no-baselines"]
    command += ["--method", "exact(keydiff),keydiff,recall", "--ratio", 0.75, *F32, "-o", tmp_path]
    rows = {row["method"]: row for row in kvsift.json(*command)["rows"]}
    assert 0 <= rows["exact(keydiff)"]["acceptance"] < 1
    assert rows["exact(keydiff)"]["rouge_l"] == rows["none"]["rouge_l"]
    assert "acceptance" not in rows["keydiff"] | rows["recall"]
    # From the journal, this time.
    assert f"{100 * rows['exact(keydiff)']['acceptance']:.0f}%" in kvsift.run(*command).stdout


def test_bench_measures_exact_passes_within_the_limit(kvsift):
    command = [
        "bench",
        "-m",
        kvsift.babbler,
        "-d",
        4000,
        "--fill",
        "-p",
        16,
        "-n",
        2,
        "-r",
        2,
        "-np",
        2,
        "--no-kernels",
    ]
    row = kvsift.json(*command, "--against", "none", "--method", "exact", "--kv-memory", "600KB")["results"][-1]
    assert 0 < row["cache_bytes"] <= 600_000
