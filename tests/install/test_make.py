"""Which backend `make` would build, beside stand-ins for NVIDIA's two programs."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent


@pytest.mark.parametrize(
    ("cards", "arguments", "built"),
    [
        ("8.6", [], "86-real"),
        ("12.0\n8.6\n8.6", [], "120-real;86-real"),
        ("No devices were found", [], None),
        ("8.6", ["LLAMA_FLAGS="], None),
        ("8.6", ["PORTABLE=1"], None),
    ],
)
def test_a_toolkit_and_a_card_turn_cuda_on(tmp_path, cards, arguments, built):
    for name, output in {"nvcc": "", "nvidia-smi": cards}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{output}'\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    command = ["make", "--dry-run", "llama", *arguments]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=True)
    assert ("-DGGML_CUDA=ON" in result.stdout) == ("Building for CUDA" in result.stderr) == (built is not None)
    if built:
        assert f'"-DCMAKE_CUDA_ARCHITECTURES={built}"' in result.stdout
