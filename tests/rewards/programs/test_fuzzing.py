import subprocess
import sys
from pathlib import Path


def test_broken_programs_and_replies_raise_only_our_error_within_the_caps():
    command = [sys.executable, Path(__file__).with_name("fuzzer.py"), "0", "4000"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert 100 < int(result.stdout) < 4000, "the inputs should reach both outcomes"
