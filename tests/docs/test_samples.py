"""Runs each fenced sample in the README and the docs, in a folder with the files that they name."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from PIL import Image

from tools.server_process import free_port

ROOT = Path(__file__).parent.parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]

# All that differs from what a page shows. model.gguf is the babbler, and mmproj.gguf has random weights too.
CHANGES = [
    # Hours become seconds.
    (r"--length \d+(,\d+)*", "--length 1500"),
    (r"--samples \d+", "--samples 1"),
    (r"build/models/demo\.gguf|\bMODEL\b", "model.gguf"),
    (r"tools\.planted_fact .*", r"\g<0> --depths 1 --characters 9000"),
    (
        r"^make demo",
        "make -n demo && build/python/bin/python -m tools.demo build/kvsift $STOCK model.gguf --tokens 4000",
    ),
    # These would start the tests again, or replace the build under them, so make only works out its steps.
    (r"^make (test|headline|LLAMA_)", r"make -n \1"),
    # tests/install builds the package.
    (r"^pip install \.", "make -n wheel"),
    (r"^make |(?<=&& )make ", f"make -C {ROOT} "),
    # A server runs until its sample ends.
    (r"^.*(kvsift serve|cluster/run\.sh) [^#\n]*", r"\g<0> &\nawait_server "),
    (r"localhost:8080", "--fail $LISTEN"),
]
PRELUDE = """set -euo pipefail
STOCK=build/llama-stock/bin/llama-server
trap 'for job in $(jobs -p); do kill $job; wait $job; done' EXIT
await_server() { until curl -sf $LISTEN/health; do kill -0 $!; sleep 0.1; done; }
"""


def samples(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


class Reader:
    def __init__(self, kvsift, folder, environment):
        self.folder = folder
        snapshot = folder / "hub/models--USER--REPO/snapshots" / ("1" * 40)
        snapshot.mkdir(parents=True)
        (snapshot.parent.parent / "refs").mkdir()
        (snapshot.parent.parent / "refs/main").write_text(snapshot.name)
        for name in ("build", "examples", "tests", "tools"):
            (folder / name).symlink_to(ROOT / name)
        for place in (folder, snapshot):
            (place / "model.gguf").symlink_to(kvsift.babbler)
        for name, size in [("report", 3000), ("sample", 3000), ("letter", 500), ("essays", 9000), ("book", 20_000)]:
            (folder / f"{name}.txt").write_text(kvsift.prose(0, size))
        (folder / "notes").mkdir()
        (folder / "notes/boat.md").write_text(kvsift.prose(3000, 500))
        (folder / "mmproj.gguf").symlink_to(kvsift.family("llava-mmproj"))
        Image.new("RGB", (64, 64), "red").save(folder / "photo.png")
        (folder / "pictures.jsonl").write_text('{"image": "photo.png", "input": "What is it?"}')
        for name in ("financial_qa", "natural_question"):
            row = {"input": kvsift.prose(0, 3000), "instructions": ["Who?"], "outputs": ["Nobody"], "evaluation": "f1"}
            (folder / f"{name}.jsonl").write_text(json.dumps(row))
        port = free_port()
        self.environment = os.environ | environment
        self.environment |= {"HOME": str(folder), "PATH": f"{ROOT / 'build'}:{os.environ['PATH']}"}
        self.environment |= {"LLAMA_CACHE": str(folder / "hub"), "LLAMA_OFFLINE": "1", "LLAMA_ARG_CTX_SIZE": "16384"}
        self.environment |= {"LLAMA_ARG_PORT": str(port), "LISTEN": f"127.0.0.1:{port}"}

    def run(self, *command):
        options = {"cwd": self.folder, "env": self.environment, "input": b"/help\n", "timeout": 900}
        result = subprocess.run(command, capture_output=True, **options)
        output = (result.stdout + result.stderr).decode(errors="replace")
        assert result.returncode == 0, f"{command[-1]}\n{output[-3000:]}"
        assert "lost most facts" not in output, "a sample must use a setting that we would recommend"
        return output

    def sh(self, code):
        for pattern, replacement in CHANGES:
            code = re.sub(pattern, replacement, code, flags=re.MULTILINE)
        self.run("bash", "-c", PRELUDE + code)

    def console(self, code):
        """As it stands, and with the output that it shows."""
        command, shown = re.fullmatch(r"\$ ((?:.*\\\n)*.*)\n((?s:.*))", code).groups()
        output = self.run("bash", "-c", command)
        for line in shown.splitlines():
            assert line.removeprefix("… ").removesuffix(" …") in output

    def json(self, code):
        (self.folder / "data.jsonl").write_text(code)
        self.run("kvsift", "eval", "-m", "model.gguf", "--data", "data.jsonl")

    def jsonc(self, code):
        """tests/server gives these two to the agents."""
        assert json.loads(code)["model"]

    def toml(self, code):
        assert tomllib.loads(code)["model"]

    def cmake(self, code):
        """tests/install builds that project."""
        assert code in (ROOT / "examples/cpp/CMakeLists.txt").read_text()

    def mermaid(self, code):
        """A diagram names files that exist."""
        files = re.findall(r"[\w/]+\.(?:cc|h)\b", code)
        assert files
        assert [name for name in files if not (ROOT / "src" / name).is_file()] == []

    def cpp(self, code):
        if "int main" not in code:
            assert code in (ROOT / "build/tests/manual_example.cc").read_text(), "the C++ tests must compile it"
            return
        (self.folder / "main.cc").write_text(code)
        library = ROOT / "build"
        self.run(
            "build/env/bin/g++",
            "-std=c++20",
            f"-I{ROOT}/include",
            "main.cc",
            f"-L{library}",
            "-lkvsift",
            f"-Wl,-rpath,{library},-rpath-link,{library}/llama/bin",
        )
        self.run("./a.out")


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page)], ids=lambda page: page.name)
def test_the_samples_run(kvsift, ray_environment, tmp_path, page):
    reader = Reader(kvsift, tmp_path, ray_environment)
    for language, code in samples(page):
        if language != "python":
            getattr(reader, language)(code)
    # A page's Python is one program.
    reader.run(sys.executable, "-c", "".join(code for language, code in samples(page) if language == "python"))


@pytest.mark.slow
def test_each_command_s_help_has_an_example_that_runs(kvsift, tmp_path):
    reader = Reader(kvsift, tmp_path, {})
    (tmp_path / "tokens.json").write_text('{"context": [5, 6, 7], "question": [8], "continuation": [9]}')
    commands = re.findall(r"^  ([a-z]+)  ", kvsift.run("--help").stdout, re.MULTILINE)
    assert len(commands) == 15
    for command in commands:
        (example,) = re.findall(f"^Example: (kvsift {command} .*)", kvsift.run(command, "--help").stdout, re.MULTILINE)
        reader.sh(example.replace(".pdf", ".txt") + (" --samples 1 --length 600" if command == "tune" else ""))


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], (
                page.name,
                anchor,
            )
