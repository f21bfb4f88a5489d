"""Each way to install, used from a sandbox in which the checkout is an empty folder."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys

import pytest

QUESTION = "What is the name of the island?"
# NumPy and ssl come first, with the system's libstdc++ and OpenSSL.
PYTHON = f"""
import ctypes, ssl, numpy
ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)
import kvsift
try:
    kvsift.Model("text.txt")
except kvsift.InputError:
    pass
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
    sandbox += ["--bind", os.environ["XDG_CACHE_HOME"], folder / ".cache"]
    environment = {"PATH": os.defpath, "HOME": str(folder), "LLAMA_ARG_THREADS": "1", "OMP_WAIT_POLICY": "passive"}

    def run_hidden(*command):
        return run(*sandbox, "--chdir", folder, *command, env=environment)

    assert run_hidden("ls", "-A", kvsift.root) == ""
    return run_hidden


def assert_has_licences(licences, libraries, *others):
    """Each library that was copied has a folder, which names it, and so has the code that was compiled in."""
    named = {line for path in licences.glob("*/FILES") for line in path.read_text().splitlines()}
    copied = {path.name.replace("libkvsift-", "lib") for path in libraries.iterdir()}
    assert {name for name in copied - named if not re.match("lib(ggml|llama|mtmd)", name)} == set()
    for name in (
        "kvsift",
        "llama.cpp",
        "libhwy",
        "eigen",
        "nlohmann_json",
        "cli11",
        "cpp-httplib",
        "xxhash",
        "fast_float",
        *others,
    ):
        assert (licences / name).is_dir(), name
    for folder in licences.iterdir():
        texts = [path.read_text(errors="replace") for path in folder.rglob("*") if path.is_file()]
        assert any(re.search("(?i)warrant", text) for text in texts), folder


def assert_command_answers(kvsift, elsewhere, program):
    assert elsewhere(program, "--version") == kvsift.run("--version").stdout
    assert "Greyhaven" in elsewhere(program, "ask", "-m", "model.gguf", "-f", "text.txt", "-q", QUESTION, "-n", 16)
    flags = ["-m", "model.gguf", "-d", 8, "-n", 1, "-r", 1, "--against", "", "--no-kernels", "--json"]
    assert json.loads(elsewhere(program, "bench", *flags))["ggml_is_vectorized"]


@pytest.mark.slow
def test_a_cpp_project_builds_against_the_installed_package(kvsift, elsewhere, tmp_path):
    cmake = kvsift.root / "build/env/bin/cmake"
    run(cmake, "--install", kvsift.root / "build", "--prefix", tmp_path / "first place")
    prefix = (tmp_path / "first place").rename(tmp_path / "moved")
    assert_command_answers(kvsift, elsewhere, prefix / "bin/kvsift")
    assert_has_licences(prefix / "share/doc/kvsift/licences", next(prefix.glob("lib*/kvsift")))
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


@pytest.mark.slow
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
        "LLAMA_BUILD": str(kvsift.root / "build/llama"),
    }
    if way == "wheel":
        # It builds its own llama.cpp, with every CPU variant.
        del environment["LLAMA_BUILD"]
        run("make", "wheel", f"WHEEL_PYTHON={tmp_path}/venv/bin/python", cwd=source, env=environment)
        (wheel,) = shutil.copytree(source / "build/dist", tmp_path / "dist").iterdir()
        assert "manylinux_2_28" in wheel.name
        shutil.rmtree(source)
        run(pip, "install", wheel)
    else:
        for step in (["init"], ["add", "-A"], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
            run("git", *step, cwd=source)
        run(pip, "install", f"git+{source.as_uri()}", env=environment)
        shutil.rmtree(source)
    assert "Greyhaven" in elsewhere(tmp_path / "venv/bin/python", "-c", PYTHON)
    assert_command_answers(kvsift, elsewhere, tmp_path / "venv/bin/kvsift")
    package = next(tmp_path.glob("venv/lib/*/site-packages/kvsift"))
    assert_has_licences(package / "licences", package / "lib", "nanobind", "robin-map")
    if way == "wheel" and platform.machine() == "x86_64":
        # A CPU from before AVX.
        command = ["qemu-x86_64", "-cpu", "Nehalem", package / "bin/kvsift", "run", "-m", kvsift.babbler.name]
        shutil.copy(kvsift.babbler, tmp_path / "elsewhere")
        assert (
            elsewhere(*command, "-p", "Hi", "-n", 3, "--temp", 0)
            == kvsift.run("run", "-m", kvsift.babbler, "-p", "Hi", "-n", 3, "--temp", 0).stdout
        )


@pytest.mark.parametrize(("major", "saying"), [(None, "is older than 1.0.0"), (2, "is version 2.0.0")])
def test_a_llama_cpp_outside_the_tested_range_is_refused_with_the_upgrade_step(kvsift, tmp_path, major, saying):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/llama.h").touch()
    parts = {"MAJOR": major, "MINOR": 0, "PATCH": 0} if major else {}
    (tmp_path / "CMakeLists.txt").write_text("".join(f"set(LLAMA_VERSION_{name} {n})\n" for name, n in parts.items()))
    command = [kvsift.root / "build/env/bin/cmake", "-S", kvsift.root / "cmake/llama", "-B", tmp_path / "out"]
    result = subprocess.run([*command, f"-DLLAMA_SOURCE={tmp_path}"], capture_output=True, text=True)
    message = " ".join(result.stderr.split())
    assert result.returncode != 0
    assert saying in message
    assert f"git checkout {(kvsift.root / 'env/llama.txt').read_text().strip()}" in message


def test_an_installed_llama_cpp_is_not_silently_ignored(kvsift, tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/llama.h").touch()
    result = subprocess.run(
        ["make", "-n", f"CMAKE_PREFIX_PATH={tmp_path}"], cwd=kvsift.root, capture_output=True, text=True
    )
    assert (result.returncode, "make LLAMA_SOURCE=" in result.stderr) == (2, True)
