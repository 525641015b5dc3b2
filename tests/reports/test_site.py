import csv
import html
import json
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest

import uavbench

NAMES = {"<script>", "=cmd()", "a|b", "50%_x", "../up", "chance", "psd-linear"}

# Shows each page in a frame of the given width, sorts its first table twice, and writes down what it sees.
PROBE = """<pre id="seen"></pre><script>
const seen = [];
for (const [page, width] of %s) {
  const frame = Object.assign(document.createElement("iframe"), {src: page, width, height: 800});
  frame.onload = () => {
    const root = frame.contentDocument.documentElement, table = root.querySelector("table");
    const sorted = (column) => {
      table.tHead.rows[0].cells[column].querySelector("button").click();
      return [...table.tBodies[0].rows].map((row) => row.cells[1].textContent);
    };
    seen.push({
      page, width, overflow: root.scrollWidth - root.clientWidth, title: root.querySelector("h1").textContent,
      scripts: root.querySelectorAll("script").length, orders: [sorted(1), sorted(2), sorted(2)],
      lines: [...root.querySelectorAll("polyline")].map((line) => line.getBoundingClientRect().width),
    });
    document.getElementById("seen").textContent = JSON.stringify(seen);
  };
  document.body.append(frame);
}
</script>"""


@pytest.fixture
def site(published, tmp_path, cli):
    cli("leaderboard", published, "--format", "html", "--out", tmp_path / "site")
    return tmp_path / "site"


def test_every_link_is_relative_and_leads_to_a_file(site):
    pages = list(site.rglob("*.html"))
    assert len(pages) == 1 + 2 + 9
    for page in pages:
        for link in set(re.findall(r'(?:href|src)="([^"]*)"', page.read_text("utf-8"))) - {"data:,"}:
            assert (page.parent / unquote(link)).resolve().is_relative_to(site.resolve())
            assert (page.parent / unquote(link)).is_file()


def test_the_downloads_keep_names_as_text(site):
    (path,) = site.rglob("tones-openset-4k2u-paper*.csv")
    rows, latex = csv.DictReader(path.read_text("utf-8").splitlines()), path.with_suffix(".tex").read_text("utf-8")
    assert {row["Model"] for row in rows} == NAMES - {"=cmd()"} | {"'=cmd()"}
    assert all(each in latex for each in (r"50\%\_x", r"a\textbar{}b", r"\textless{}s"))


def test_a_rebuild_removes_its_own_stale_pages_and_nothing_else(site, published):
    (site / "index_pages/notes.txt").write_text("mine")
    uavbench.leaderboard(published / "tones/openset-4k2u@-12dB", "html", site)
    assert len(list(site.rglob("*.html"))) == 1 + 1 + 2
    assert (site / "index_pages/notes.txt").exists()
    (site / "index.html").write_text("mine")
    with pytest.raises(uavbench.UavbenchError, match="not written by uavbench"):
        uavbench.leaderboard(published, "html", site)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser_at_desktop_and_phone_widths(site, tmp_path):
    frames = [(page.relative_to(tmp_path).as_posix(), width) for page in site.rglob("*.html") for width in (1280, 360)]
    (tmp_path / "probe.html").write_text(PROBE % json.dumps(frames))
    options = ["--headless", "--no-sandbox", "--allow-file-access-from-files", f"--user-data-dir={tmp_path}/profile"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = ["chromium", *options, *offline, "--dump-dom", (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r'id="seen">(.*?)</pre>', dom)[1]))
    assert len(seen) == len(frames)
    assert {(each["overflow"], each["scripts"]) for each in seen} == {(0, 1)}
    assert {each["title"] for each in seen} >= NAMES
    boards = [each for each in seen if each["title"] == "tones, openset-4k2u, paper budget"]
    assert len(boards) == 2
    for board in boards:
        by_name, best_first, worst_first = board["orders"]
        assert set(by_name) == NAMES
        assert by_name[-3:] == ["a|b", "chance", "psd-linear"]
        assert best_first[0] == worst_first[-1] == "psd-linear"
        assert len(board["lines"]) == 7 + 2 + 2  # OSCR curves, then OSCR and accuracy against noise
        assert all(200 < width < board["width"] for width in board["lines"])


@pytest.mark.parametrize("listing", ["[]", '["notes.txt"]', '{"a": 1}', "mine", None])
def test_the_site_replaces_no_file_of_the_users(published, tmp_path, listing):
    (directory := tmp_path / "site/index_pages").mkdir(parents=True)
    expected = {"site.css": "mine", "notes.txt": "mine"} | ({"written.json": listing} if listing else {})
    for name, text in expected.items():
        (directory / name).write_text(text)
    with pytest.raises(uavbench.UavbenchError, match="Choose another --out"):
        uavbench.leaderboard(published / "tones/openset-4k2u@-12dB", "html", tmp_path / "site")
    assert {path.name: path.read_text() for path in directory.iterdir()} == expected
