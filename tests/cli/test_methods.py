"""Every method from the command line, on the demo model."""

import pytest
from safetensors.numpy import load_file

QUESTION = "What is the supply boat called?"


@pytest.fixture(scope="module")
def text(kvsift):
    return kvsift.handbook.read_text()[:3000]


@pytest.fixture(scope="module")
def side_file(kvsift, text, tmp_path_factory):
    path = tmp_path_factory.mktemp("calibration") / "demo model.cal.json"
    assert kvsift.json("calibrate", "-m", kvsift.demo, "-f", "-", "-o", path, input=text)["tokens"] > 512
    return path


@pytest.mark.parametrize(
    "method",
    [
        "simlayerkv(n_recent=64)",
        "simlayerkv(n_recent=64, probe=decode)",
        "finch",
        "elastic",
        "local",
        "h2o",
        "duoattention('FILE', sink_size=8, recent_size=64)",
        "qfilter('FILE')",
        "random",
        "tova",
        "observedattention",
        "keyrerotation(knorm)",
        "decoding(knorm, compression_interval=2, target_size=200)",
        "criticaladakv(expectedattention)",
        "compactor",
    ],
)
@pytest.mark.parametrize("command", [["ask", "-q", QUESTION], ["run"]], ids=["ask", "run"])
def test_it_answers_and_frees_memory(kvsift, text, side_file, method, command):
    size = [] if method.startswith("decoding") else ["--ratio", 0.7]
    flags = ["--method", method.replace("FILE", str(side_file)), *size, "-n", 4, "--ignore-eos"]
    result = kvsift.json(*command, "-m", kvsift.demo, "-f", "-", *flags, input=text)
    assert result["timings"]["predicted_n"] == 4
    assert result["cache"]["ratio"] > 0.64
    assert result["cache"]["bytes"] < 0.42 * result["cache"]["full_bytes"]


def test_finch_answers_past_the_context_with_a_pass_per_question(kvsift, text):
    flags = ["-c", 512, "--method", "finch(schedule=fill)", "--budget", 256, "--chunk", 128, "-n", 16]
    questions = ["-q", "In what year was the station opened?", "-q", QUESTION]
    result = kvsift.run("ask", "-m", kvsift.demo, "-f", "-", *questions, *flags, input=text)
    assert "1957" in result.stdout
    assert "Silver Heron" in result.stdout
    assert "its own pass" in result.stderr


def test_lazy_layers_are_reported(kvsift, text):
    flags = ["--method", "simlayerkv(n_recent=64)", "--ratio", 0.25, "-n", 1]
    result = kvsift.run("run", "-m", kvsift.demo, "-f", "-", *flags, input=text)
    layers = result.stderr.partition("lazy layers: [")[2].partition("]")[0].split(",")
    assert len(layers) == 9  # Each frees about 90% of a thirtieth.


def test_calibrated_statistics_are_those_of_the_text(kvsift, text, tmp_path):
    """On the very text that they came from, they must choose what expectedattention does."""
    path = tmp_path / "statistics.safetensors"
    # With quantised weights, rounding alone can tip a token of the continuations.
    kvsift.json("calibrate", "-m", kvsift.demo_f32, "-f", "-", "-o", path, input=text)
    assert {name: value.shape for name, value in load_file(path).items()} == {
        "query_mean": (30, 9, 64),
        "query_cov": (30, 9, 64, 64),
        "query_abs_mean": (30, 9, 32),
    }
    # A pair's mean length lies between the length of its mean and its root mean square.
    tensors = load_file(path)
    squares = tensors["query_mean"] ** 2
    spread = tensors["query_cov"].diagonal(axis1=2, axis2=3)
    least, most = ((part[..., :32] + part[..., 32:]) ** 0.5 for part in (squares, squares + spread))
    assert (least * 0.999 <= tensors["query_abs_mean"]).all()
    assert (tensors["query_abs_mean"] <= most * 1.001).all()

    def continued(method):
        flags = ["--method", method, "--ratio", 0.9, "-n", 12, "--temp", 0]
        return kvsift.json("run", "-m", kvsift.demo_f32, "-f", "-", *flags, input=text)["text"]

    assert continued(f"expectedattentionstats('{path}')") == continued("expectedattention") != continued("random")
    assert continued(f"exact(triattention('{path}'))") == continued("exact(random)")


def test_a_method_that_loses_most_facts_says_so_and_names_the_remedy(kvsift):
    def notes(method, ratio):
        flags = ["-f", "-", "-q", "Who?", "-n", 1, "--method", method, "--ratio", ratio]
        result = kvsift.run("ask", "-m", kvsift.babbler, *flags, input=kvsift.prose(0, 2000))
        return [line for line in result.stderr.splitlines() if "lost most facts" in line]

    (line,) = notes("adakv(snapkv)", 0.5)
    assert "--method 'exact(adakv(snapkv))'" in line
    (line,) = notes("streamingllm", 0.75)
    assert "--method 'exact'" in line, "it moves keys, so it cannot draft"
    assert notes("adakv(snapkv)", 0.25) == notes("exact(adakv(snapkv))", 0.5) == notes("kvzip", 0.5) == []


def test_only_a_named_method_evicts(kvsift, text):
    asked = kvsift.json(
        "ask", "-m", kvsift.demo, "-q", QUESTION, "-n", 16, "--method", "kvzip", "--ratio", 0.5, input=text
    )
    assert "Silver Heron" in asked["answers"][0]["text"]
    assert asked["cache"]["method"].startswith("kvzip")
    assert asked["cache"]["ratio"] == pytest.approx(0.5, abs=0.01)
    cache = kvsift.json("run", "-m", kvsift.demo, "-f", "-", "-n", 1, input=text)["cache"]
    assert (cache["method"], cache["ratio"], cache["disk_bytes"], cache["exact"]) == ("exact", 0, 0, True)


@pytest.mark.parametrize("method", ["qfilter", "duoattention"])
def test_a_side_file_for_another_model_is_refused(kvsift, side_file, method):
    flags = ["-p", "Hi", "--method", f"{method}(file='{side_file}')"]
    kvsift.refuses("run", "-m", kvsift.demo_f32, *flags, saying="made for another model")


def test_calibrate_refuses_before_it_works_and_keeps_the_old_file(kvsift, text, tmp_path):
    old = tmp_path / "old.json"
    old.write_text("old")
    command = ["calibrate", "-m", kvsift.demo, "-f"]
    kvsift.refuses(*command, "-", "-o", old, input="Too short.", saying="512 tokens")
    kvsift.refuses(*command, old, "-o", old, saying="input files")
    kvsift.refuses(*command, "-", "-o", tmp_path / "no/such.json", input=text, saying="No such file")
    kvsift.refuses(*command, "-", "-o", tmp_path, input=text, saying="not a plain file")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_parameter_reference_is_current(kvsift):
    assert kvsift.run("methods", "--markdown").stdout == (kvsift.root / "docs/parameters.md").read_text()


def test_every_method_has_its_lines_in_the_manual(kvsift):
    manual = (kvsift.root / "docs/methods.md").read_text()
    assert [method["name"] for method in kvsift.json("methods")["methods"] if f"`{method['name']}" not in manual] == []
