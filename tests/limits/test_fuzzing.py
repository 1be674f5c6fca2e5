import json
import subprocess
import sys
from pathlib import Path

import pytest

FUZZER = Path(__file__).parents[2] / "tools" / "fuzz.py"
EXAMPLES = 2000


@pytest.mark.parametrize("target", ["source", "stored", "code"])
def test_damaged_input_is_refused_or_runs(target):
    process = subprocess.run([sys.executable, FUZZER, target, str(EXAMPLES)], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    endings = json.loads(process.stdout)
    assert min(endings["refused"], endings["failed"], endings["finished"]) > EXAMPLES // 100


def test_damaged_source_is_refused_or_passes_the_verifier():
    command = [sys.executable, FUZZER.with_name("fuzz_compiler.py"), "20000"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert min(json.loads(process.stdout)[ending] for ending in ("compiled", "refused")) > 1000
