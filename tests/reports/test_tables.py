import csv
import io
import json

import pytest
from markdown_it import MarkdownIt

import uavbench
from uavbench.reports.tables import Figure, Table, render

NAMES = ["<script>", "=cmd()", "a|b", "50%_x", "*[a](b)*", "_x_ \\ & $y$"]
TABLE = Table("Title", ["Model", "Score"], [[name, Figure(0.5, 0.01)] for name in NAMES])


def test_text_stays_text_in_markdown():
    tokens = MarkdownIt().enable("table").parse(render([TABLE]))
    cells = [token.children for token in tokens if token.type == "inline"][3::2]
    assert [[(child.type, child.content) for child in cell] for cell in cells] == [[("text", name)] for name in NAMES]


def test_text_stays_text_elsewhere():
    assert r"50\%\_x & 50.00 $\pm$ 1.00 \\" in render([TABLE], "latex")
    rows = list(csv.DictReader(io.StringIO(render([TABLE], "csv"))))
    assert (rows[1]["Model"], rows[2]["Model"], rows[2]["Score std"]) == ("'=cmd()", "a|b", "0.01")
    assert [row["Model"] for row in json.loads(render([TABLE], "json"))[0]["rows"]] == NAMES


def test_only_comparable_results_share_a_table_and_a_ranking(tones):
    uavbench.evaluate("openset-4k1u", tones, ["chance", "psd-linear"])
    uavbench.evaluate("openset-4k1u", tones, "psd-linear", set={"bins": 64})
    uavbench.evaluate("openset-4k1u", tones, "chance", budget="smoke")
    uavbench.evaluate("openset-4k1u-paper", tones, "chance")
    tables = json.loads(uavbench.leaderboard(format="json"))
    assert {table["title"]: [(row["Rank"], row["Model"]) for row in table["rows"]] for table in tables} == {
        "tones, openset-4k1u, paper budget": [(1, "psd-linear"), (2, "chance"), (None, "psd-linear")],
        "tones, openset-4k1u, smoke budget": [(None, "chance")],
        "tones, openset-4k1u-paper (leaky: split by segment), paper budget": [(1, "chance")],
    }


def test_no_results_is_an_error():
    with pytest.raises(uavbench.UavbenchError, match="no finished result"):
        uavbench.leaderboard()
