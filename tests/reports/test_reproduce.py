import csv
import shutil
import subprocess

import pandas as pd
import pytest

import uavbench
from tests import replicas
from tests.reports.test_tables import TABLE
from uavbench import recipes
from uavbench.errors import UavbenchError
from uavbench.evaluation.scoring import at_distance_over_all_classes
from uavbench.models.recipe import load_budget, load_model
from uavbench.protocols.recipe import load_protocol
from uavbench.reports.papers.item import load_items
from uavbench.reports.tables import render

CHEAP = """
description = "Figure 1: $5 <b>"
kind = "{kind}"
protocol = "openset-4k2u"
metric = "oscr"
added_snrs_db = [-10, -5, 0, 5, 10]
rows = [{{ label = "50%_x", model = "psd-linear" }}, {{ label = "Energy", model = "psd-linear+energy" }}]
"""


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("name", recipes.names("papers"))
def test_every_item_names_models_and_protocols_that_exist(name):
    (item,) = load_items(name)[1]
    models = {cell.model for cell in item.cells()} or {item.model}
    protocols = {cell.protocol for cell in item.cells() if item.trains}
    assert {load_model(each, load_budget("paper")).name for each in models} == models
    assert all(load_protocol(each).leaky == (item.name != "grouped") for each in protocols)


def test_figures_share_their_trainings_and_resume(tones, tmp_path, cli):
    (paper := tmp_path / "paper").mkdir()
    kinds = ("lines", "bars", "confusion", "tsne", "energy")
    for kind in kinds:
        (paper / f"{kind}.toml").write_text(CHEAP.format(kind=kind))
    words = "--store", tones.path, "--budget", "smoke", "--out", tmp_path / "out"
    said = cli("reproduce", paper, *words).stderr
    assert said.index("3 trainings are needed") < said.index("will take about") < said.index("[1/6]")
    for kind in kinds:
        assert (tmp_path / f"out/{kind}.pdf").read_bytes().startswith(b"%PDF")
        assert (tmp_path / f"out/{kind}.png").read_bytes().startswith(b"\x89PNG")
    result = uavbench.evaluate("openset-4k2u@-10dB", tones, "psd-linear", budget="smoke")
    assert float(rows(tmp_path / "out/lines.csv")[0]["'-10 dB"]) == result.metrics["oscr"].mean
    rejected = sum(int(row["(unknown)"]) for row in rows(tmp_path / "out/confusion-plotted.csv")[:5])
    assert rejected == result.predictions["rejected"].sum()
    assert "0 trainings are needed" in cli("reproduce", paper / "lines.toml", *words).stderr


def test_a_built_in_table_stands_beside_the_reported_one_without_a_difference():
    store = uavbench.prepare("simulated-units", set={"sessions_per_distance": 1, "session_s": 0.04}, workers=1)
    folder = uavbench.reproduce("ge-osr/table5", store, budget="smoke")
    table = rows(folder / "table5.csv")
    assert [row["Source"] for row in table] == ["measured (simulated)", "reported"] * 4
    assert [row["OSCR"] for row in table[1::2]] == ["0.6235", "", "", "0.9539"]
    assert "recordings are private" in (folder / "table5.md").read_text("utf-8")


def test_a_difference_needs_the_papers_own_data_and_budget(tones, tmp_path):
    def sources(segments, budget):
        (tmp_path / "t.toml").write_text(
            f'data = {{ own = "captures", own_segments = {segments} }}\nprotocol = "closed-622"\n'
            'columns = [{ label = "A", metric = "accuracy" }]\n'
            'rows = [{ label = "P", model = "psd-linear", reported = ["90"] }]'
        )
        table = rows(uavbench.reproduce(tmp_path / "t.toml", tones, budget=budget) / "t.csv")
        return {row["Source"]: float(row["A"]) for row in table}

    ours = uavbench.evaluate("closed-622", tones, "psd-linear").metrics["accuracy"].mean
    assert sources(180, "paper") == pytest.approx({"measured": ours, "reported": 0.9, "difference": ours - 0.9})
    assert set(sources(181, "paper")) == set(sources(180, "cpu")) == {"measured", "reported"}


def test_riemannian_maps_are_drawn_without_training(home):
    changes = {"sessions_per_distance": 1, "per_recording": 1, "points": 16_384}
    store = uavbench.prepare("simulated", view="slices", set=changes, workers=1)
    for name in ("figure3", "figure6"):
        folder = uavbench.reproduce(f"mrs-net/{name}", store)
    assert [row["distance"] for row in rows(folder / "figure3-plotted.csv")] == ["D00", "D01", "D10"] * 2
    assert len(rows(folder / "figure6-plotted.csv")) == 5
    assert not (home / "trainings").exists()


def test_an_item_without_a_store_names_the_command_that_makes_one(cli):
    assert "uavbench prepare noisy-drone-rf --view slices" in cli("reproduce", "mrs-net/table5", code=1).stderr


def test_the_reconstructed_average_counts_absent_background_as_zero():
    table = pd.DataFrame(
        [("background", None, None), ("a", "D00", 30), ("b", "D00", 30), ("a", "D10", 115), ("b", "D10", 115)],
        columns=["label", "distance", "distance_m"],
    ).assign(run=0, is_known=True, predicted=["background", "a", "a", "a", "b"])
    assert [at_distance_over_all_classes(table, each) for each in ("D00", "D10", "D01")] == [[2 / 3], [2 / 3], []]


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and poppler")
def test_latex_compiles_and_keeps_names_as_text(tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{start}\n{render([TABLE], 'latex')}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.check_output(["pdftotext", tmp_path / "t.pdf", "-"], text=True)
    assert all(name in text for name in ("<script>", "=cmd()", "a|b", "50%", "*[a](b)*"))


def test_an_item_replaces_only_a_remake_of_itself(tones, tmp_path, prepare, home):
    replicas.tones(tmp_path / "source", samples=2560)
    other_store = prepare(view="slices", set={"points": 256})
    (recipe := tmp_path / "t.toml").write_text(
        'description = "T"\nprotocol = "closed-622"\ncolumns = [{ label = "A", metric = "accuracy" }]\n'
        'rows = [{ label = "P", model = "chance" }]'
    )
    (tmp_path / "t.tex").write_text("the user's")
    with pytest.raises(UavbenchError, match=r"t\.tex.*nothing is replaced"):
        uavbench.reproduce(recipe, tones, tmp_path, budget="smoke")
    with pytest.raises(UavbenchError, match="No item would use --store"):
        uavbench.reproduce(recipe, [tones, other_store], budget="smoke")
    assert not (home / "trainings").exists()
    first, second, *repeated = (uavbench.reproduce(recipe, store, budget="smoke") for store in [tones, other_store] * 2)
    assert repeated == [first, second]
    with pytest.raises(UavbenchError, match="nothing is replaced"):
        uavbench.reproduce(recipe, other_store, first, budget="smoke")
    assert first == home / "papers/t/smoke"
    assert f"{tones.name}, closed-622" in (first / "t.md").read_text("utf-8")
    assert f"{other_store.name}, closed-622" in (second / "t.md").read_text("utf-8")
