"""The default as the command shows it."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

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
    for flags in (["--method", "kvzip"], ["--method", "recall"], ["--method", "think(0.5)"]):
        closing = kvsift.run(*asking, *flags).stderr
        assert closing.endswith("; not exact\n") and "answers are not exact" in closing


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


@pytest.mark.parametrize("size", [("--ratio", 0.9), ("--budget", 256), ("--kv-memory", "700KB")])
@pytest.mark.parametrize("reuse", [(), ("--no-cache",)])
def test_a_size_alone_is_exact_with_that_much_in_memory(kvsift, asking, size, reuse):
    whole, sized = (kvsift.json(*asking, *F32, *flags, *reuse) for flags in (("--method", "none"), size))
    assert (sized["answers"][0]["text"], sized["answers"][0]["exact"]) == (whole["answers"][0]["text"], True)
    cache = sized["cache"]
    # A cache that is reused where it lies is first in memory during the answer, which has made it longer.
    tokens = cache["tokens_seen"] if reuse else whole["timings"]["prompt_n"] + whole["timings"]["predicted_n"]
    held, most = {
        "--ratio": (cache["entries_mean"], 0.1 * tokens + 1),
        "--budget": (cache["entries_mean"], 256),
        "--kv-memory": (cache["peak_bytes"], 700_000),
    }[size[0]]
    assert (cache["method"], held <= most, cache["disk_bytes"] >= whole["cache"]["bytes"] * 0.9) == (
        "exact",
        True,
        True,
    )


@pytest.mark.parametrize("size", [("--ratio", 0.9), ("--budget", 256)])
def test_the_estimate_is_of_that_size(kvsift, asking, size):
    result = kvsift.run(*asking, *size, "--json")
    estimate = float(re.search(r"needs ([\d.]+) KiB of memory", result.stderr)[1]) * 1024
    assert estimate / 2 < json.loads(result.stdout)["cache"]["peak_bytes"] <= estimate


@pytest.mark.parametrize("size", [("--ratio", 0.9), ("--budget", 256), ("--kv-memory", "500KB")])
def test_with_no_folder_on_a_disk_a_size_is_refused(kvsift, asking, size):
    kvsift.refuses(*asking, *size, env=NOWHERE, saying="--spill-dir")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        environment = os.environ | {"XDG_CACHE_HOME": memory}
        kvsift.refuses(*asking, *size, env=environment, saying="is in memory. Give a --spill-dir")
        assert kvsift.json(*asking, env=environment)["cache"]["exact"]
        assert list(Path(memory).rglob("*.kvs")) == []


def test_a_text_that_fits_needs_no_folder_and_one_that_does_not_needs_room(kvsift, asking):
    assert kvsift.json(*asking, env=NOWHERE)["cache"]["exact"]
    kvsift.refuses(*asking, "--kv-memory", "500KB", "--spill-size", "600KB", saying="--spill-size", code=1)


def test_a_limit_holds_for_a_text_that_is_read_whole_before_it_is_cut(kvsift, asking):
    kvsift.refuses(*asking, "--method", "snapkv", "--chunk", 0, "--kv-memory", "400KiB", saying="too little memory")


def test_an_answer_that_forgets_its_own_start_says_so(kvsift, asking):
    def answer(tokens, *flags):
        return kvsift.json(*asking[:7], "-n", tokens, "--ignore-eos", "--budget", 256, *flags)["answers"][0]

    assert answer(900)["exact"]
    assert "forgot its own start" in answer(900, "--method", "keydiff")["warning"]
    assert "forgot" not in answer(5, "--method", "keydiff")["warning"]


@pytest.mark.parametrize("size", [(), ("--kv-memory", "64MiB"), ("--budget", 256), ("--ratio", 0.5)])
def test_a_chat_past_the_context_is_refused_with_flags_that_go_on(kvsift, size):
    def chat(*flags):
        turns = "".join(kvsift.prose(400 * turn, 400).replace("\n", " ") + "\n/stats\n" for turn in range(7))
        return kvsift.run("chat", "-m", kvsift.babbler, "-c", 512, "-n", 4, *flags, input=turns)

    refused = chat(*size)
    assert "not exact" not in refused.stderr
    assert 0 < len(refused.stdout.splitlines()) < 7
    endless = chat(*re.search(r"`(--context-shift --budget \d+)`", refused.stderr)[1].split())
    verdicts = re.findall(r"; (exact|not exact)", endless.stderr)
    assert (len(verdicts), verdicts[0], verdicts[-1]) == (7, "exact", "not exact")
    assert "this answer is not exact" in endless.stderr and "exceeds" not in endless.stderr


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


@pytest.mark.parametrize("limit", ["300KiB", "500KiB", "900KiB"])
def test_the_estimate_of_the_disk_holds(kvsift, asking, limit):
    command = [*asking, "--kv-memory", limit, "--no-cache"]
    estimate = float(re.search(r"and ([\d.]+) MiB of disk", kvsift.run(*command).stderr)[1])
    assert kvsift.json(*command, "--spill-size", int((estimate + 0.05) * 2**20))["answers"][0]["exact"]


def test_an_answer_that_outgrows_the_disk_gives_its_verified_text_and_the_error(kvsift, asking):
    command = [*asking[:7], "--ignore-eos", "--temp", 0, *F32, "--no-cache"]
    result = kvsift.run(*command, "--kv-memory", "600KB", "--spill-size", "2600KiB", "-n", 1000, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, "--spill-size" in report["error"]) == (1, True)
    text = report["answers"][0]["text"]
    assert len(text) > 100 and kvsift.json(*command, "-n", 1000)["answers"][0]["text"].startswith(text[:-1])


@pytest.mark.parametrize("sampling", [("--temp", 0), ("--temp", 0.8, "-s", 1)])
def test_quantised_weights_give_the_same_answer_under_a_limit(kvsift, sampling):
    command = ["ask", "-m", kvsift.demo, "-f", "-", "-q", "Summarise the text.", "-n", 48, "--ignore-eos", *sampling]
    whole = kvsift.json(*command, "--method", "none", "--no-lookup", input=kvsift.prose(0, 2700))
    limited = kvsift.json(*command, "--kv-memory", "5MiB", "-ub", 100, input=kvsift.prose(0, 2700))
    assert limited["cache"]["disk_bytes"] > 5 << 20
    assert limited["answers"][0]["text"] == whole["answers"][0]["text"]


def test_a_draft_model_changes_nothing_but_the_counts(kvsift, asking):
    plain = kvsift.json(*asking, "--no-lookup")
    drafted = kvsift.json(*asking, "--no-lookup", "-md", kvsift.babbler, "--spec-draft-n-max", 2)
    assert drafted["answers"][0]["text"] == plain["answers"][0]["text"]
    assert drafted["timings"]["draft_n"] > 0
    kvsift.refuses(*asking, "-md", kvsift.demo, saying="has other tokens than the model")
    kvsift.refuses(*asking, "--spec-type", "draft-mtp", saying="has no MTP head")
    kvsift.refuses(*asking, "--spec-type", "quick", saying="--spec-type must list")
    kvsift.refuses(*asking, "--spec-type", "draft-eagle3", "-md", kvsift.babbler, saying="is not supported")
