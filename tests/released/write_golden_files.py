"""Write the golden files of a format version, from simulated data, with the release that introduces it.

From a checkout of that release: `PYTHONPATH=. python THIS_FILE OUTPUT_DIRECTORY`. Version 1 is commit 2fd60d1.
"""

import json
import lzma
import os
import sys
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

import uavbench
from tests import replicas
from uavbench import recipes
from uavbench.dsp import hashing
from uavbench.evaluation.planning import plan
from uavbench.models.recipe import load_budget, load_model
from uavbench.models.segments import InMemory
from uavbench.models.training import Trainer
from uavbench.models.weights import load_trained

SAMPLE_RATE_HZ, POINTS = 409_600, 4096
WEIGHT_PERIOD = 37
PROTOCOLS = (
    *("closed-622", "closed-622-all", "closed-622-paper", "cv5", "cv5-paper", "cross-distance", "cross-day"),
    *("openset-4k1u", "openset-4k2u", "openset-4k2u-paper", "openset-4k2u@-10dB"),
)


def generate_inputs():
    """Three segments that no library's version can change."""
    values = hashing.uniform(hashing.key("golden"), np.arange(3 * 2 * POINTS)).reshape(3, 2, POINTS) - 0.5
    x = values + np.cos(np.outer([0.2, 0.9, 2.1], np.arange(POINTS)))[:, None]
    return InMemory(x.astype(np.float32), POINTS, "channel")


def compute_identities(store, protocol, model, budget):
    """The hash that claims a result's directory, and the key of its first training apart from the machine."""
    (evaluation,) = plan(protocol, store, [model], None, budget, "cpu")
    job = replace(evaluation.jobs[0], setup=evaluation.setup.model_copy(update={"threads": None}))
    return [recipes.digest(evaluation.setup.identity()), job.key]


def make_weights_periodic():
    """Every parameter repeats a short random pattern, so that the file of a full-size network compresses."""
    initialize = Trainer.__init__

    def initialize_periodically(self, *arguments):
        initialize(self, *arguments)
        generator = np.random.default_rng(0)
        for parameter in self.network.parameters():
            pattern = parameter.detach().flatten()[:WEIGHT_PERIOD].numpy()
            pattern = pattern + generator.normal(0, 0.1 * np.abs(pattern).mean() or 0.02, pattern.size)
            parameter.data.copy_(torch.from_numpy(np.resize(pattern, parameter.shape)))

    Trainer.__init__ = initialize_periodically


def write_models(work_directory, output_directory):
    source = replicas.tones(work_directory / "tones", classes=3, files=3, samples=2 * POINTS)
    (source / "class0").rename(source / "background")
    options = {"format": "cf32", "sample_rate": SAMPLE_RATE_HZ, "workers": 1, "set": {"points": POINTS}}
    stores = {
        view: uavbench.prepare("captures", source, work_directory / view, view=view, **options)
        for view in ("resampled", "blocks", "slices")
    }
    make_weights_periodic()
    names_by_identity, outputs = {}, {}
    for name in sorted(recipes.names("models"), key=len):
        identity = load_model(name, load_budget("smoke")).identity() | {"receivers": None, "seed": None}
        names_by_identity.setdefault(recipes.digest(identity), name)
    output_directory.mkdir(parents=True)
    for name in names_by_identity.values():
        recipe, path = load_model(name, load_budget("smoke")), work_directory / f"{name}.safetensors"
        # The weights keep their period, while the running and fitted statistics are real.
        steps = 60 if name.startswith(("burstnet", "iqformer")) else 12  # until the outputs depend on the input
        overrides = {"learning_rate": 1e-30, "precision": "float32", "steps": steps} if recipe.training else {}
        overrides |= {"fft_divisor": 32} if "fft_divisor" in recipe.settings else {}
        uavbench.train(stores[recipe.views[0]], name, out=path, budget="smoke", device="cpu", set=overrides)
        (output_directory / f"{path.name}.xz").write_bytes(lzma.compress(path.read_bytes()))
        predictions = load_trained(path).predict(generate_inputs())
        assert predictions.features.std(axis=0).max() > 0.01 * np.abs(predictions.features).max(), name
        outputs |= {f"{name}/{field}": np.ascontiguousarray(array) for field, array in predictions._asdict().items()}
    save_file(outputs, output_directory / "outputs.safetensors")


def write_protocols(work_directory, output_path):
    source = replicas.tones(work_directory / "sessions", classes=6, files=6, samples=3 * 64)
    rows = [
        f"class{label}/{index}.iq,class{label},{label}-{index},{30 * (1 + index % 2)},2025-01-0{1 + index // 3}"
        for label in range(6)
        for index in range(6)
    ]
    (source / "labels.csv").write_text("\n".join(["path,label,session,distance_m,day", *rows]), encoding="utf-8")
    directory = work_directory / "protocols"
    options = {"format": "cf32", "sample_rate": 6400, "workers": 1, "set": {"points": 64}}
    store = uavbench.prepare("captures", source, directory / "store", **options)
    for protocol in PROTOCOLS:
        uavbench.splits(protocol, store, out=directory / f"{protocol}.parquet")
    cases = [(protocol, "psd-linear", "paper") for protocol in PROTOCOLS]
    cases += [("cv5", model, budget) for model in ("ge-osr", "burstnet+knn") for budget in ("paper", "cpu", "smoke")]
    identities = {" ".join(case): compute_identities(store, *case) for case in cases}
    (directory / "identities.json").write_text(json.dumps(identities, indent=1), encoding="utf-8")
    with tarfile.open(output_path, "w:xz") as archive:
        archive.add(directory, ".")


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as name:
        os.environ["UAVBENCH_HOME"] = name
        write_protocols(Path(name), output_directory / "protocols.tar.xz")
        write_models(Path(name), output_directory / "models")
