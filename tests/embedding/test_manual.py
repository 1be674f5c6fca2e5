"""The examples work, and so does the code in the docs."""

import doctest
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def test_plugin_host():
    lines = example("plugin_host.py")
    assert lines[0::3] == ["tea, loyal: 450 cents", "rye, loyal: 480 cents", "tea, loyal: 350 cents"]
    assert lines[1] == "tea, careless: failed at line 1: did you mean 'cents'?"
    assert [line.partition(": ")[2] for line in lines[2::3]] == [
        *["stopped by its fuel limit"] * 2,
        "suspended until tomorrow",
    ]


def test_workflow(tmp_path):
    saved = tmp_path / "claim.snapshot"
    assert example("workflow.py", "start", saved) == ["waiting for manager: Approve 900 for a conference?"]
    assert example("workflow.py", "reply", saved, "yes") == ["waiting for finance: Approve 900 for a conference?"]
    assert example("workflow.py", "reply", saved, "yes") == ["paying 900", "approved by manager and finance"]
    assert not saved.exists()


def test_agent(tmp_path):
    saved = tmp_path / "trip.snapshot"
    assert example("agent.py", "start", saved) == [
        "waiting at user.approve: flight LIS1 and a room in Lisbon (sunny), for 510"
    ]
    assert example("agent.py", "approve", saved) == ["booked flight LIS1 (confirmed) and a room (confirmed)"]
    assert not saved.exists()


def test_game_loop():
    assert example("game_loop.py") == ["after 60 frames: 5000 entities, 25379 bounces, 1265 resting"]


def test_rules_service():
    assert example("rules_service.py") == [
        "A-1: 81.00 due 2025-04-28, gold customer",
        "A-2: 1200.00 due 2025-04-13, needs review",
        "A-3: refused: {'code': 'expired', 'days': 28}",
    ]


PAGES = "batches columns moments embedding values lupa json snapshots tasks lab debugging experiments rules checking"


@pytest.mark.parametrize("page", [f"{name}.md" for name in PAGES.split()])
def test_docs(page):
    text = (ROOT / "docs" / page).read_text("utf-8").replace("```", "\n")
    failed, attempted = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, page, page, 0))
    assert attempted and not failed
