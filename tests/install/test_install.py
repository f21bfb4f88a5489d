"""Each way to install, used from a sandbox in which the checkout is an empty folder."""

import os
import shutil
import subprocess
import sys

import pytest

QUESTION = "What is the name of the island?"
# NumPy and ssl come first, with the system's libstdc++ and OpenSSL.
PYTHON = f"""
import ssl, numpy, kvsift
from importlib.resources import files
assert all((files(kvsift) / name).is_file() for name in ("py.typed", "_native.pyi", "presses.pyi"))
press = kvsift.KVzipPress(compression_ratio=0.5)
pipe = kvsift.pipeline(model="model.gguf", threads=1)
print(pipe(kvsift.read_text("text.txt"), question={QUESTION!r}, press=press, max_new_tokens=16)["answer"])
"""


def run(*command, **options):
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, timeout=1200, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def elsewhere(kvsift, tmp_path):
    folder = tmp_path / "elsewhere"
    folder.mkdir()
    shutil.copy(kvsift.demo, folder / "model.gguf")
    (folder / "text.txt").write_text(kvsift.prose(0, 900))
    sandbox = [kvsift.root / "build/services/bin/bwrap", "--dev-bind", "/", "/", "--tmpfs", kvsift.root]
    environment = {"PATH": os.defpath, "LLAMA_ARG_THREADS": "1", "OMP_WAIT_POLICY": "passive"}

    def run_hidden(*command):
        return run(*sandbox, "--chdir", folder, *command, env=environment)

    assert run_hidden("ls", "-A", kvsift.root) == ""
    return run_hidden


def assert_command_answers(kvsift, elsewhere, program):
    assert elsewhere(program, "--version") == kvsift.run("--version").stdout
    assert "Greyhaven" in elsewhere(program, "ask", "-m", "model.gguf", "-f", "text.txt", "-q", QUESTION, "-n", 16)


def test_a_cpp_project_builds_against_the_installed_package(kvsift, elsewhere, tmp_path):
    cmake = kvsift.root / "build/env/bin/cmake"
    run(cmake, "--install", kvsift.root / "build", "--prefix", tmp_path / "first place")
    prefix = (tmp_path / "first place").rename(tmp_path / "moved")
    assert_command_answers(kvsift, elsewhere, prefix / "bin/kvsift")
    assert (prefix / "share/bash-completion/completions/kvsift").read_text() == kvsift.run("completion", "bash").stdout

    project = shutil.copytree(kvsift.root / "examples/cpp", tmp_path / "project")
    assert len((project / "ask.cc").read_text().splitlines()) < 30
    compiler = shutil.which("g++", path=os.defpath)
    run(
        cmake, "-S", project, "-B", project / "out", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={compiler}"
    )
    run(cmake, "--build", project / "out")
    assert "Greyhaven" in elsewhere(project / "out/ask", "model.gguf", "text.txt", QUESTION)
    assert "adakv(vnorm(decay=0.001)) kept 100 of" in elsewhere(project / "out/scorer", "model.gguf", "text.txt")
    # An exception crosses from the library by its type.
    assert "missing.gguf" in elsewhere("sh", "-c", f"{project}/out/ask missing.gguf text.txt Who 2>&1; test $? = 1")


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_pip(kvsift, elsewhere, tmp_path, way):
    source = tmp_path / "source"
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=kvsift.root).split("\0"):
        if (kvsift.root / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(kvsift.root / name, source / name)
    run(shutil.which("python3", path=os.environ["PATH"].replace(sys.prefix, "")), "-m", "venv", tmp_path / "venv")
    pip = tmp_path / "venv/bin/pip"
    # In a folder of the same name, the compiler's cache has most of the work done.
    environment = os.environ | {
        "CMAKE_CXX_COMPILER_LAUNCHER": os.environ.get("KVSIFT_CCACHE", ""),
        "SKBUILD_BUILD_DIR": "build",
    }
    if way == "wheel":
        run(pip, "wheel", "--no-deps", "-w", tmp_path, source, env=environment)
        shutil.rmtree(source)
        run(pip, "install", *tmp_path.glob("kvsift-*.whl"))
    else:
        for step in (["init"], ["add", "-A"], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
            run("git", *step, cwd=source)
        run(pip, "install", f"git+{source.as_uri()}", env=environment)
        shutil.rmtree(source)
    assert "Greyhaven" in elsewhere(tmp_path / "venv/bin/python", "-c", PYTHON)
    assert_command_answers(kvsift, elsewhere, tmp_path / "venv/bin/kvsift")
