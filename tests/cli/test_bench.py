"""What `bench` reports. No test depends on a speed."""

import xml.etree.ElementTree as ET

import pytest

QUICK = ["-n", 4, "-r", 1, "--no-kernels"]


@pytest.mark.parametrize("fill", [[], ["--fill"]])
def test_ratios_are_to_the_best_stock_row(kvsift, fill):
    flags = ["--method", "kvzip", "--ratio", 0.75, "-ctk", "q8_0", "-ctv", "q4_0", "-np", 3]
    report = kvsift.json("bench", "-m", kvsift.tiny, "-d", 1024, *QUICK, *flags, *fill)
    rows = report["results"]
    assert report["filled"] == bool(fill)
    assert [row["cache_bytes"] / (1024 * 6) for row in rows[:5]] == [128, 128, 68, 36, 136]
    assert [row["stock"] for row in rows] == [row["parallel_per_second"] is None for row in rows]
    assert [row["stock"] for row in rows] == [True] * 4 + [False] * 2
    best = max(row["predicted_per_second"] for row in rows[:4])
    assert [row["predicted_speedup"] for row in rows] == pytest.approx([r["predicted_per_second"] / best for r in rows])
    assert rows[5]["name"] == "kvsift, kvzip, ratio 0.75, q8_0/q4_0"
    assert rows[5]["cache_bytes"] == pytest.approx(256 * 6 * 60, rel=0.1)


def test_each_row_is_charged_its_own_resident_memory(kvsift):
    flags = ["--method", "knorm([])", "--ratio", 0.75, "-ctk", "q8_0", "-ctv", "q8_0", "--against", "f16,none"]
    report = kvsift.json("bench", "-m", kvsift.demo, "-c", 33000, "-d", 32768, "--fill", "-p", 1, *QUICK, *flags)
    stock, whole, cut = report["results"]
    grown = [row["resident_bytes"] - report["base_resident_bytes"] for row in report["results"]]
    assert grown[:2] == pytest.approx([stock["cache_bytes"], whole["cache_bytes"]], rel=0.03)
    assert grown[2] * 7 <= stock["cache_bytes"]
    assert cut["peak_resident_bytes"] - cut["resident_bytes"] >= 2.9 * cut["cache_bytes"]


def test_the_table_and_the_chart_say_that_the_cache_was_filled(kvsift, tmp_path):
    chart = tmp_path / "chart.svg"
    result = kvsift.run("bench", "-m", kvsift.tiny, "-d", "256,64", "--fill", "-p", 8, *QUICK, "--chart", chart)
    assert result.stdout.count("| llama.cpp, q4_0 ") == 2
    assert "made-up entries; prefill is of the last 8 tokens" in result.stdout
    image = ET.parse(chart)
    assert "made-up entries" in "".join(image.getroot().itertext())
    assert len(image.findall(".//{*}circle")) == 2 * 5 * 2


def test_the_kernels_are_set_against_the_machines_limits(kvsift):
    report = kvsift.json("bench", "-m", kvsift.demo, "-d", 8, "-n", 1, "-r", 1, "--against", "")
    assert [row["predicted_speedup"] for row in report["results"]] == [None]
    rows = {row["name"]: row for row in report["attention"]["results"]}
    # Three query heads of 64 channels do 768 operations on an entry.
    for kind, entry_bytes in {"f16": 256, "q8_0": 136, "q4_0": 72, "f16, ragged": 256}.items():
        row = rows[f"decode, {kind}"]
        assert row["flops"] / row["bytes_per_second"] == pytest.approx(768 / entry_bytes)
        assert min(row["bandwidth_share"], rows[f"prefill, {kind}"]["arithmetic_share"]) > 0


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        (["--against", "q5_1"], "q5_1"),
        (["-np", 17], "from 1 to 16"),
        (["-p", 8], "--fill"),
        (["--fill", "-p", 0], "at least 1"),
        (["--chart", "/no/such/folder/chart.svg"], "/no/such/folder"),
    ],
)
def test_bad_flags(kvsift, flags, saying):
    kvsift.refuses("bench", "-m", kvsift.tiny, "-d", 64, *flags, saying=saying)
