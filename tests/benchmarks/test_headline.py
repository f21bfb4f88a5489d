"""The tools behind the README's table. No test here looks at a time."""

import json
import resource
import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest

from tools.engines import SLOT, Engine, complete
from tools.headline_report import Row, chart, table
from tools.journal import Journal
from tools.residual_scale import with_folded_scale
from tools.slot_file import fill_slot


def test_a_journal_measures_each_key_once_and_survives_half_a_line(tmp_path):
    path = tmp_path / "journal.jsonl"
    assert Journal(path).once({"round": 0}, lambda: {"text": "é"}) == {"round": 0, "text": "é"}
    path.write_text(path.read_text() + '{"round": 1, "te')
    journal = Journal(path)
    assert [journal.once({"round": n}, lambda: {"text": "new"})["text"] for n in (0, 1)] == ["é", "new"]
    assert len([json.loads(line) for line in path.read_text().splitlines()]) == 2


def test_ratios_are_to_stock_s_best_in_each_column_and_higher_is_better():
    turn = {"decoded": 30, "decode_seconds": 2, "restart": 1, "resident": 100 << 20}
    turns = [turn | {"prefilled": 512, "prefill_seconds": 4}, turn | {"decode_seconds": 4, "restart": 3}]
    rows = [
        Row("llama.cpp, f16", 1000, prefill=64, decode=4, restart=5, same=[]),
        Row("llama.cpp, f16, -fa off", 1100, prefill=32, decode=5, restart=6, same=[]),
        Row.of("kvsift, 1/16", turns, 200 << 20, [True, False, True]),
    ]
    assert "| kvsift, 1/16 | 200 MiB | 2.00x | 2.00x | 2.50x | 2 of 3 |" in table("A model", rows)
    points = ET.fromstring(chart({"A <model>": rows})).findall(".//{*}circle")
    *stock, ours = [(int(point.get("cx")), int(point.get("cy"))) for point in points]
    assert all(ours[0] < x and ours[1] < y for x, y in stock)


def test_the_peak_of_an_ended_server_is_what_linux_showed_while_it_ran(kvsift):
    with Engine.of("kvsift", kvsift.path, kvsift.demo, 512, []).launch() as server:
        # Linux starts a child's count at its parent's.
        inherited = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        shown = server.memory("VmHWM")
        assert 0.95 * shown < server.kill_for_peak() < 1.05 * max(shown, inherited)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["-fa on", "-fa off", "-fa on -ctk q4_0 -ctv q4_0"])
def test_llama_server_takes_a_filled_slot_whose_start_is_still_real(kvsift, tmp_path, flags):
    engine = Engine.of("stock", kvsift.llama_server, kvsift.demo, 2048, flags.split())
    with engine.start(tmp_path / "real") as server:
        tokens = server.post("/tokenize", content=kvsift.prose(0, 6000)).json()["tokens"][:1000]
        complete(server, tokens[:100], 1)
        engine.save(server)
        wanted = complete(server, tokens[:110], 12).text
    (tmp_path / "filled").mkdir()
    fill_slot(tmp_path / "real" / SLOT, tmp_path / "filled" / SLOT, tokens[:990])
    with engine.start(tmp_path / "filled") as server:
        assert complete(server, tokens, 1).prefilled == 10
        assert complete(server, tokens[:100] + tokens[101:102], 1).prefilled == 1
        assert complete(server, tokens[:110], 12).text == wanted


@pytest.mark.slow
def test_folding_granite_s_residual_scale_keeps_its_predictions(kvsift, tmp_path):
    def likeliest(model):
        with Engine.of("stock", kvsift.llama_server, model, 512, []).start(tmp_path) as server:
            reply = server.post("/completion", prompt="The capital of France is", n_predict=1, n_probs=1).json()
        (top,) = reply["completion_probabilities"][0]["top_logprobs"]
        return top["token"], top["logprob"]

    token, logprob = likeliest(kvsift.granite)
    assert likeliest(with_folded_scale(kvsift.granite, tmp_path / "copy.gguf")) == (
        token,
        pytest.approx(logprob, abs=0.1),
    )
    assert with_folded_scale(kvsift.demo, tmp_path / "other.gguf") == kvsift.demo


@pytest.mark.slow
def test_a_run_gives_every_row_and_a_second_run_measures_nothing(kvsift, tmp_path):
    def run(case):
        command = [sys.executable, "-m", "tools.headline", kvsift.path, kvsift.llama_server, tmp_path, case]
        return subprocess.run(command, cwd=kvsift.root, capture_output=True, text=True)

    case = f"{kvsift.demo},tokens=2500,rounds=1,short=64,answer="
    first = run(case + "6")
    lines = [line for line in first.stdout.splitlines() if "MiB" in line]
    assert len(lines) == 6 and all(line.endswith("1 of 1 |") for line in lines[-2:]), first.stderr
    assert run(case + "6").stdout == first.stdout
    assert "Use another folder" in run(case + "7").stderr
