"""`eval` and `tune` on the demo model, with short samples."""

import csv
import json
import shutil
import subprocess
import time
import xml.etree.ElementTree as ET
from html.parser import HTMLParser

import pytest

NOTE = "The ferry leaves at nine.\nThe keeper's dog is named Pepper.\nThe lamp is green.\n"
LINES = [
    {"context": NOTE, "input": "What is the dog's name?", "answers": ["Pepper"], "metric": "any_found"},
    {"context": NOTE, "input": "What colour is the lamp?", "answers": ["purple"], "metric": "any_found"},
]
NEEDLES = ["--task", "needle", "--length", 400, "--depth", "0,100", "--samples", 2, "-n", 10, "--no-baselines"]


def evaluate(kvsift, *args):
    return kvsift.json("eval", "-m", kvsift.demo, *args)


def rows(report, task):
    return {(row["method"], row["size"]): row for row in report["rows"] if row["task"] == task}


def jsonl(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


@pytest.fixture(scope="module")
def grid(kvsift, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    flags = [*NEEDLES, "--method", "local,knorm([], sinks=1)", "--ratio", 0.6]
    return flags, folder, evaluate(kvsift, *flags, "-o", folder)


def test_the_grid_shows_what_a_method_forgets(grid):
    _, _, report = grid
    cells = {(cell["method"], cell["depth"]): cell["score"] for cell in report["needle_grid"]}
    assert [cells[method, depth] for method in ("none", "local") for depth in (0, 100)] == [100, 100, 0, 100]
    local = rows(report, "needle")["local", "--ratio 0.6"]
    assert (local["score"], local["full_score"], local["questions"], local["chunk"]) == (50, 100, 4, 0)
    assert 10 < local["low"] < 20 and 80 < local["high"] < 90
    assert local["memory_share"] == pytest.approx(local["bytes"] / local["tokens"] / (30 * 3 * 64 * 4))
    assert 0.4 < local["memory_share"] < 0.55
    assert not local["saw_question"]


def test_the_files_agree(grid):
    _, folder, report = grid
    assert json.loads((folder / "report.json").read_text()) == report
    with open(folder / "report.csv", newline="") as file:
        table = [(line["method"], float(line["score"])) for line in csv.DictReader(file)]
    assert table == [(row["method"], row["score"]) for row in report["rows"] + report["needle_grid"]]
    assert len(ET.parse(folder / "report.svg").findall(".//{*}polyline")) == 2
    assert (folder / "report.html").read_text().count("<table class='grid'>") == 3


def test_shards_and_a_kill_change_nothing(kvsift, grid, tmp_path):
    flags, _, whole = grid
    journal = tmp_path / "trials-1-of-2.jsonl"
    first = ["eval", "-m", kvsift.demo, *flags, "-o", tmp_path, "--shard", "1/2"]
    with subprocess.Popen(kvsift.command(*first), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and (not journal.exists() or journal.read_text().count("\n") < 2):
            time.sleep(0.01)
        process.kill()
    kept = journal.read_text()
    journal.write_text(kept + '{"sample": "half a li')
    result = kvsift.run(*first)
    assert f"0/{7 - kept.count(chr(10))} trials" in result.stderr
    assert "2 of 4 samples" in result.stderr
    assert journal.read_text().startswith(kept)
    assert evaluate(kvsift, *flags, "-o", tmp_path, "--shard", "2/2") == whole
    kvsift.refuses(*first, "--chunk", 64, saying='another "chunk"')


def test_a_journal_of_format_1_is_read(kvsift, tmp_path):
    """Its answers are not the model's, so they can only have come from the file."""
    shutil.copy(kvsift.root / "tests/data/trials-v1.jsonl", tmp_path / "trials-1-of-1.jsonl")
    report = evaluate(
        kvsift, "--data", jsonl(tmp_path / "note.jsonl", LINES), "--no-baselines", "-o", tmp_path, "--method", "knorm"
    )
    assert [(row["score"], row["bytes"]) for row in rows(report, "note").values()] == [(100, 1000), (0, 500)]


def test_an_answer_is_the_one_that_ask_gives(kvsift, tmp_path):
    text, question = kvsift.handbook.read_text()[:1500], "What is the island like?"
    data = jsonl(tmp_path / "free.jsonl", [{"context": text, "input": question}])
    flags = ["--method", "snapkv(16)", "--budget", 100, "--chunk", 64, "-n", 12]
    report = evaluate(kvsift, "--data", data, *flags, "--no-baselines", "-o", tmp_path)
    trial = json.loads((tmp_path / "trials-1-of-1.jsonl").read_text().splitlines()[-1])
    asked = kvsift.json("ask", "-m", kvsift.demo, "-f", "-", "-q", question, *flags, input=text)
    assert (trial["outcomes"][0]["answer"], trial["bytes"]) == (asked["answers"][0]["text"], asked["cache"]["bytes"])
    full, cut = rows(report, "free").values()
    assert (full["metric"], full["score"], cut["chunk"]) == ("agreement", 100, 64)
    assert cut["score"] == cut["rouge_l"]


def test_predictions_and_stock_baselines(kvsift):
    report = evaluate(
        kvsift,
        "--task",
        "kl",
        "-f",
        kvsift.handbook,
        "--length",
        320,
        "--samples",
        1,
        "--method",
        "random",
        "--ratio",
        "0,0.9",
    )
    kl = {" ".join(key).strip(): row["score"] for key, row in rows(report, "kl").items()}
    assert kl["none"] == kl["random --ratio 0"] == 0
    assert 0 < kl["stock q8_0"] < 0.01 < kl["stock q4_0"] < kl["random --ratio 0.9"]
    full, q8, q4, _, cut = rows(report, "perplexity").values()
    assert q8["score"] == pytest.approx(full["score"], rel=0.03)
    assert 5 < full["score"] < cut["score"]
    assert (q8["memory_share"], q4["memory_share"]) == (34 / 64, 18 / 64)


@pytest.mark.parametrize(("kind", "samples"), [("q8_0", 1), pytest.param("q4_0", 6, marks=pytest.mark.slow)])
def test_quantised_pages_diverge_from_f16_no_more_than_stocks_do(kvsift, kind, samples):
    # With f32 weights, since the rounding of quantised ones would hide that of q8_0. In q4_0, one sample's score
    # moves by a tenth with the last bits of a product.
    task = ["--task", "kl", "-f", kvsift.handbook, "--length", 256, "--samples", samples]
    report = kvsift.json("eval", "-m", kvsift.demo_f32, *task, "--method", "none", "-ctk", kind, "-ctv", kind)
    kl = {" ".join(key).strip(): row["score"] for key, row in rows(report, "kl").items()}
    assert kl["none"] == 0 < kl[f"none -ctk {kind} -ctv {kind}"] <= 1.1 * kl[f"stock {kind}"]


def test_data_as_people_save_it(kvsift, tmp_path):
    clean = jsonl(tmp_path / "note.jsonl", LINES)
    flags = ["--data", clean, "--method", "none", "-n", 12]
    expected = evaluate(kvsift, *flags)["rows"]
    assert [row["score"] for row in expected if row["task"] == "note"] == [50, 50, 50]
    saved = clean.read_text().replace('"context"', '"Context"').replace("\n", "\r\n\r\n")
    clean.write_bytes(saved.encode("utf-8-sig"))
    assert evaluate(kvsift, *flags)["rows"] == expected


def test_whether_the_question_was_seen_is_recorded(kvsift, tmp_path):
    flags = ["--data", jsonl(tmp_path / "note.jsonl", LINES), "--method", "knorm,finch", "-n", 2, "--no-baselines"]
    for more, expected in ([], [False, False, True]), (["--query-aware"], [True, True, True]):
        assert [row["saw_question"] for row in rows(evaluate(kvsift, *flags, *more), "note").values()] == expected


def test_a_users_text_stays_text(kvsift, tmp_path):
    name = '=1+1,"<script>x</script>'
    data = jsonl(tmp_path / "data.jsonl", [{**LINES[0], "dataset": name}])
    evaluate(
        kvsift,
        "--data",
        data,
        "--method",
        "kvzip(instruction='<b>&')",
        "-n",
        1,
        "--no-baselines",
        "-sys",
        "<img>",
        "-o",
        tmp_path,
    )
    with open(tmp_path / "report.csv", newline="") as file:
        assert {line["task"] for line in csv.DictReader(file)} == {"mean", "'" + name}
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag], dict(attributes))
    parser.feed((tmp_path / "report.html").read_text())
    assert "svg" in tags
    assert 'http-equiv="Content-Security-Policy"' in (tmp_path / "report.html").read_text()
    assert not tags & {"script", "img", "b", "link", "src", "href"}
    assert name in "".join(ET.parse(tmp_path / "report.svg").getroot().itertext())


def test_a_long_context_is_refused_by_line_or_shortened(kvsift, tmp_path):
    data = jsonl(tmp_path / "long.jsonl", [LINES[0], {**LINES[0], "context": NOTE + "Rain fell. " * 200}])
    flags = ["--data", data, "--method", "none", "--no-baselines", "-c", 200, "-n", 12]
    kvsift.refuses("eval", "-m", kvsift.demo, *flags, "-o", tmp_path / "out", saying="line 2: with its answer")
    assert not (tmp_path / "out").exists()
    (row,) = rows(evaluate(kvsift, *flags, "--truncate"), "long").values()
    assert (row["score"], row["truncated"]) == (100, 1)


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        ("", "--task or --data"),
        ("--task paskey", 'Did you mean "passkey"?'),
        ("--task ruler", "give --haystack"),
        ("--task qa_1", "give --squad"),
        ("--task qa_2 --hotpotqa /dev/null", "is empty"),
        ("--task vt --length 100", "greater --length"),
        ("--task vt --length 9000", "longer than the context"),
        ("--task vt --samples 0", "--samples"),
        ("--task needle --depth 101", "percentage"),
        ("--task vt --ratio 0.5,1", "below 1"),
        ("--task vt --method knorm,", "expected a name"),
        ("--task vt --method snapkv --budget 10", "cannot hold"),
        ("--task vt --shard 0/2", "from 1 to N"),
        ("--task vt --shard 2", "I/N"),
        ("--task vt --length 600 -o /dev/null/x", "cannot make the folder"),
    ],
)
def test_bad_flags(kvsift, flags, saying):
    kvsift.refuses("eval", "-m", kvsift.demo, *flags.split(), saying=saying)


def tune(kvsift, *args, length=600):
    flags = ["-f", kvsift.handbook, "--length", length, "--samples", 1, *args]
    return kvsift.json("tune", "-m", kvsift.demo, *flags)


def test_tune_picks_the_least_memory_that_keeps_the_quality(kvsift):
    tuned = tune(kvsift, "--quality", 0.7, "--method", "random,kvzip(layerwise=true)", length=1200)
    assert tuned["flags"] == f"--method 'kvzip(layerwise=true)' {tuned['size']}"
    assert tuned["quality"] >= 0.7
    assert tuned["memory_share"] < 0.6
    assert tuned["size"].startswith("--kv-memory")
    assert tuned["memory_share"] <= tuned["peak_share"] < 0.8
    assert tune(kvsift, "--quality", 1, "--method", "random")["flags"] == "--method none"


def test_tune_picks_the_best_method_within_the_memory(kvsift):
    tuned = tune(kvsift, "--kv-memory", "12MiB", "--method", "random,kvzip")
    assert tuned["flags"] == "--method kvzip --kv-memory 12MiB"


def test_tune_refuses_a_bad_target_or_text(kvsift):
    command = ["tune", "-m", kvsift.demo, "-f", "-"]
    kvsift.refuses(*command, input=NOTE, saying="give one target")
    kvsift.refuses(*command, "--quality", 95, input=NOTE, saying="at most 1")
    kvsift.refuses(*command, "--quality", 0.9, input=NOTE, saying="at least 512 tokens")
    kvsift.refuses(*command, "--kv-memory", "1KiB", input=NOTE * 30, saying="too little memory")


def test_a_pretty_printed_array_is_read_as_its_rows(kvsift, tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps(LINES, indent=2))
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, LINES)))
    array, lines = (
        evaluate(kvsift, "--data", path, "-n", 8, "--no-baselines") for path in sorted(tmp_path.glob("rows.*"))
    )
    assert array["rows"] == lines["rows"]
    (tmp_path / "rows.json").write_text(json.dumps([LINES[0], 5], indent=2))
    kvsift.refuses("eval", "-m", kvsift.demo, "--data", tmp_path / "rows.json", saying="item 2")


def test_a_dialogue_and_a_history_reach_the_model(kvsift, tmp_path):
    history = [{"role": "user", "content": "My cat is named Biscuit."}, {"role": "assistant", "content": "Noted."}]
    common = {"context": NOTE, "metric": "any_found", "max_new_tokens": 6, "history": history}
    turns = [
        {
            "input": "My boat is named Walrus. What is my cat named?",
            "answer_prefix": "Your cat is named",
            "answers": ["Biscuit"],
        },
        {"input": "What is my boat named?", "answer_prefix": "Your boat is named", "answers": ["Walrus"]},
    ]
    for is_dialogue, score in [(True, 100), (False, 50)]:
        (tmp_path / "chat.jsonl").write_text(
            "\n".join(json.dumps(common | turn | {"dialogue": is_dialogue}) for turn in turns)
        )
        rows = evaluate(kvsift, "--data", tmp_path / "chat.jsonl", "--method", "exact", "--budget", 32)["rows"]
        assert {row["score"] for row in rows if row["method"] != "stock q4_0"} == {score}


def test_the_peak_is_reported_beside_what_is_kept(kvsift):
    rows = evaluate(kvsift, *NEEDLES, "--method", "kvzip", "--ratio", 0.5)["rows"]
    assert rows[-1]["memory_share"] < 0.7 < 1.5 < rows[-1]["peak_share"]
