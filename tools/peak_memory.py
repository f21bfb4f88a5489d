"""The peak resident memory of a child process, which macOS tells only once it has ended."""

import os
import subprocess
import sys
from typing import Any


def wait_for_peak(process: subprocess.Popen[Any]) -> int:
    """In bytes."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
