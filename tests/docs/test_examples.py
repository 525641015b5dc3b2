"""The docs' own examples, taken from the pages and run."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import uavbench

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "leaderboards" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def all_examples():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    return dict(re.findall(r"```\w+\n# (\S+\.(?:py|toml))\n(.*?)```", text, re.DOTALL))


@pytest.fixture
def examples(tmp_path, monkeypatch, tones, home):
    """Each example that starts with its file's name is saved in the current folder. `tones` is the only store."""
    found = all_examples()
    for name, text in found.items():
        (tmp_path / name).write_text(text)
    (home / "stores").mkdir(parents=True)
    (home / "stores" / "tones").symlink_to(tones.path)
    monkeypatch.chdir(tmp_path)
    return found


@pytest.mark.parametrize("model", ["nearest.py:Nearest", "small.py:Small+knn", "small-wide.toml", "forest.py:forest"])
def test_a_users_model_learns(examples, cli, home, model):
    assert examples[model.partition(":")[0]].count("\n") < 29
    cli("evaluate", "--protocol", "openset-4k2u", "--model", model, "--budget", "cpu", "--set", "max_runs=1")
    (path,) = home.rglob("result.json")
    metrics = json.loads(path.read_text("utf-8"))["metrics"]
    assert metrics["accuracy"]["mean"] > 0.9
    assert metrics["auroc"]["mean"] > 0.6


def test_a_users_loop_learns(examples, home):
    assert examples["loop.py"].count("\n") < 29
    subprocess.run([sys.executable, "loop.py"], check=True)
    result = uavbench.open_result(next(home.rglob("result.json")))
    assert (result.origin, result.model.name) == ("submitted", "my-loop")
    assert result.metrics["accuracy"].mean > 0.8


def test_a_users_recipe_extends_ours(examples):
    usual, wide = uavbench.evaluate("openset-4k1u", model=["ge-osr", "ge-osr-wide.toml"], budget="smoke")
    assert wide.parameters - usual.parameters == 64 * (32 + 1 + 4)


def test_a_users_table_is_one_recipe(examples, cli, home):
    text = cli("reproduce", "mine.toml").stdout
    clean, noisy = (uavbench.evaluate(f"openset-4k2u@{snr}dB", model="psd-linear").metrics["oscr"] for snr in (0, -10))
    measured, reported = (line for line in text.splitlines() if line.startswith("| Spectrum"))
    cells = [float(cell.split("±")[0]) for cell in measured.split("|")[3:6]]
    assert cells == pytest.approx([100 * clean.mean, 100 * noisy.mean, 100 * (noisy.mean - clean.mean)], abs=0.006)
    assert "91.20 ± 0.40" in reported
    assert "no difference is given" in text
    names = {path.name for path in (home / "papers/mine/paper").iterdir()} - {".lock"}
    assert names == {"mine.md", "mine.csv", "mine.tex", ".mine.json"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^):]+)\)", page.read_text("utf-8")):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], link
