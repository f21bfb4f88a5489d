"""What keeps kvsift building on a Mac, as far as shows on Linux without a compiler."""

import os
import re
import subprocess

# Of libraries. All else that ends in .h is a system's.
LIBRARIES = "benchmark/|curl/|cxxabi|editline/|fast_float/|httplib|hwy/|iconv|kvsift/|nanobind/|openssl/|pcre2|"
LIBRARIES += "utf8proc|xxhash|zip"


def test_only_the_platform_folder_includes_a_systems_header(kvsift):
    folders = ("include", "src", "apps", "python", "bench", "examples")
    sources = [path for folder in folders for path in (kvsift.root / folder).rglob("*") if path.suffix in (".h", ".cc")]
    having = [path for path in sources if re.search(rf"#include <(?!{LIBRARIES})\S+\.h>", path.read_text())]
    assert having and [path for path in having if kvsift.root / "src/platform" not in path.parents] == []


def test_on_a_mac_make_takes_apples_compiler_and_no_linux_package(kvsift, tmp_path):
    (tmp_path / "uname").write_text('#!/bin/sh\ntest "$1" = -m && echo arm64 || echo Darwin\n')
    (tmp_path / "uname").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    command = ["make", "--dry-run", "--always-make", "test", "wheel"]
    steps = subprocess.run(command, cwd=kvsift.root, env=environment, capture_output=True, text=True, check=True).stdout
    assert "-DCMAKE_CXX_COMPILER=/usr/bin/clang++" in steps and "delocate-wheel" in steps
    assert re.findall(r"build-linux|sysroot|services\.txt|auditwheel ", steps) == []
