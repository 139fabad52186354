"""AddressSanitizer must load before Python does, so `on_host.py` runs in its own process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path


def test_the_generated_kernels_match_the_reference_under_address_sanitizer(needs):
    needs(sys.platform == "linux" and shutil.which("g++"), "needs g++, on Linux")
    # The sanitizer looks for the C++ runtime when it starts.
    asking = (["g++", f"-print-file-name={name}"] for name in ("libasan.so", "libstdc++.so"))
    libraries = [subprocess.check_output(command, text=True).strip() for command in asking]
    needs(Path(libraries[0]).is_absolute(), "needs g++'s AddressSanitizer, libasan")

    options = "detect_leaks=0:detect_stack_use_after_return=0"
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", "-qxs", Path(__file__).with_name("on_host.py")],
        env=os.environ | {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": options},
        capture_output=True,
        text=True,
    )

    assert finished.returncode == 0, finished.stdout[-6000:] + finished.stderr[-6000:]
    assert "skipped" not in finished.stdout
