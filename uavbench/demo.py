"""`demo`: simulated data to a leaderboard."""

from uavbench import console, files, recipes
from uavbench.evaluation.evaluate import carry_out
from uavbench.evaluation.planning import plan
from uavbench.reports import inspection
from uavbench.reports.leaderboard import leaderboard
from uavbench.store.preparation import prepare
from uavbench.store.reader import open_store

BUDGET = recipes.ROOT / "demo.toml"


def demo(workers: int | None = None, device: str = "auto") -> str:
    """Run it under `demo/` in the default folder, and return the leaderboard."""
    home = files.home() / "demo"
    path = home / "stores" / "simulated-blocks"
    prepare("simulated", out=path, view="blocks", workers=workers, set={"session_s": 0.15})
    store = open_store(path)
    plot_path = home / "spectrograms.png"
    plot_path.unlink(missing_ok=True)  # an earlier release's plot does not name its creator
    inspection.plot(store, plot_path)
    models = ["ge-osr", "psd-linear", "chance"]
    results = carry_out(plan("openset-4k6u", store, models, None, BUDGET, device, home=home))
    text = leaderboard(results, out=home / "leaderboard.md")
    console.say(f"The store, results, leaderboard.md and spectrograms.png are in {home}")
    return text
