"""Measures a whole Python process."""

import subprocess
import sys
import time
from typing import NamedTuple

COMMAND = "import dn2onnx.__main__"
# A child's own count of its peak starts from its parent's, so it reads the kernel's instead.
_REPORTING_PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"


class Cost(NamedTuple):
    seconds: float
    peak_mb: float  # of resident memory


def run_python(code: str, *arguments: object) -> Cost:
    command = [sys.executable, "-c", f"{_REPORTING_PEAK}; {code}", *map(str, arguments)]
    start = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return Cost(time.perf_counter() - start, int(output.split("VmHWM:")[1].split()[0]) * 1024e-6)
