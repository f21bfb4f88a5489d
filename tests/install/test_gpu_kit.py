"""The kit, on a machine with no network and no package but numpy."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.slow
def test_the_kit_measures_the_cpu_backend_and_resumes(kvsift, tmp_path):
    prefix, archive, kit = tmp_path / "prefix", tmp_path / "kit.tar.xz", tmp_path / "kvsift-gpu-kit"
    subprocess.run(
        [kvsift.root / "build/env/bin/cmake", "--install", kvsift.root / "build", "--prefix", prefix], check=True
    )
    header = next(kvsift.root.glob("build/nvml/targets/*/include/nvml.h"))
    packing = [sys.executable, "-m", "tools.gpu_kit.pack", prefix, kvsift.root / "build/llama/source", header, archive]
    subprocess.run(packing, cwd=kvsift.root, check=True)
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    # The CUDA step is too long for a test, but its common sources must find their headers.
    listing = [kvsift.root / "build/env/bin/gcc", "-MM", "-Iinclude", "-Isrc", "src/ggml-quants.c"]
    subprocess.run(listing, cwd=kit / "ggml", check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "numpy").symlink_to(Path(np.__file__).parent)

    def measure(*flags):
        sandbox = [kvsift.root / "build/services/bin/bwrap", "--dev-bind", "/", "/", "--unshare-net"]
        command = [
            *sandbox,
            kit / "measure",
            "--backend",
            "cpu",
            "--layers",
            "1",
            "--depths",
            "64",
            "--long",
            "256",
            *flags,
        ]
        environment = {"PATH": f"{tmp_path}/venv/bin:{os.defpath}", "LLAMA_ARG_THREADS": "1"}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert measure("--seconds", "1").returncode == os.EX_TEMPFAIL
    assert "It has not run yet" in (tmp_path / "report.md").read_text()
    result = measure()
    report = (tmp_path / "report.md").read_text()
    assert result.returncode == 0, result.stderr + report
    assert (report.count("It passed"), report.count("| Engine |")) == (4, 2)
    assert measure().stdout == "Wrote report.md.\n"
