"""Record what each method outputs after a very short training: `python -m tests.models.record_outputs`.

An entry is rewritten only if its identity has changed, so new outputs need a new version or new settings.
"""

import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import uavbench
from tests import replicas
from tests.models.tasks import make
from uavbench import recipes
from uavbench.dsp import hashing
from uavbench.models.base import Outputs, Workspace
from uavbench.models.recipe import load_budget, load_model
from uavbench.models.scorers import fit_scorer
from uavbench.models.segments import Feed, Segments

PATH = Path(__file__).with_name("recorded_outputs.json")
CUSTOM_MODELS = Path(__file__).with_name("custom_models.py")
CLASS_COUNT, SEGMENTS_PER_FILE, POINTS = 3, 4, 4096
# Adam amplifies the rounding error of a zero gradient, which differs between processors. SGD does not.
TRAINING = {"steps": 2, "rounds": 1, "batch_size": 4, "optimiser": "sgd", "learning_rate": 0.02, "precision": "float32"}
SMALL_SETTINGS = {"fft_divisor": 32, "width": 0.0625}
CROP_POINTS = {
    "mrs_net:MrsNet": 2176,
    "closed_set.image:ImageNetwork": 1088,
    "burstnet.network:BurstNet": 1024,
    "burstnet.network:AugmentedGeOsr": 512,
    "open_set.s3r:S3r": 4096,
}
EPOCHS = {"budget": "paper", "epochs": 4, "batch_size": 4, "precision": "float32"}
# The loop's other optimizers and schedules, on networks without batch norm.
LOOP_CASES = {
    "resnet1d step": ("resnet1d", EPOCHS | {"optimiser": "adamw", "schedule": "step", "patience": 1}),
    "gru plateau": ("gru", EPOCHS | {"patience": 1, "stop_after": 3, "min_epoch_steps": 1}),
}


def list_cases():
    """Return the model and overrides of each case. Together they cover every setting's value but FFT sizes."""
    cases, covered_settings = {}, set()
    custom_models = [f"{CUSTOM_MODELS}:{name}" for name in ("RandomModule", "pairwise_svc")]
    for model in [*sorted(recipes.names("models"), key=len), *custom_models]:
        recipe = load_model(model, load_budget("cpu"))
        settings = {
            recipes.digest(recipe.implementation, item) for item in (recipe.settings | {"fft_sizes": 0}).items()
        }
        if not settings <= covered_settings:
            overrides = {key: value for key, value in SMALL_SETTINGS.items() if key in recipe.settings}
            overrides |= {"bins": 64} if recipe.name == "s3r" else {}
            cases[recipe.name] = model, overrides | (TRAINING if recipe.training else {})
        covered_settings |= settings
    return cases | LOOP_CASES | {f"+{name}": (f"chance+{name}", {}) for name in recipes.names("scorers")}


def prepare_store(directory):
    """Tones in noise that no library's version can change."""
    sample_count = SEGMENTS_PER_FILE * POINTS
    for label in range(CLASS_COUNT):
        noise = hashing.uniform(hashing.key("recorded", label), np.arange(2 * sample_count)) - 0.5
        samples = replicas.tone(sample_count, (1 + 3 * label) / 32) + 2 * (noise[::2] + 1j * noise[1::2])
        replicas.raw(directory / "source" / f"class{label}" / "0.iq", samples.astype(np.complex64))
    options = {"format": "cf32", "sample_rate": 100 * POINTS, "workers": 1}
    return uavbench.prepare("captures", directory / "source", directory / "store", **options)


def build_case(model, overrides):
    """Return the untrained model, and the hash of its identity without any custom model's source."""
    points = CROP_POINTS.get(load_model(model, load_budget("cpu")).implementation, 256)
    built_model = make(model, classes=CLASS_COUNT, points=points, **overrides)
    return built_model, recipes.digest(built_model.task.recipe.identity() | {"code": None})


def compute_outputs(model, store, directory):
    """Train `model`, and return its history, a projection of its features, its logits and its scores."""
    labels = store.index["label"].str[-1].astype(int).to_numpy(copy=True)
    feed = Feed(store, "signal", crop_points=model.task.points)
    is_test = np.arange(len(labels)) % SEGMENTS_PER_FILE == 0
    data, workspace = Segments(feed, np.flatnonzero(~is_test), labels[~is_test]), Workspace(directory, directory)
    with mock.patch("uavbench.models.optimizers.write_checkpoint"):  # up to 330 MB
        model.fit(data, data, workspace)
    logits, score, features = model.predict(Segments(feed, np.flatnonzero(is_test)))
    if scorer := model.task.recipe.scorer:
        score = fit_scorer(scorer, lambda: model.predict(data).features, data.labels)(Outputs(logits, score, features))
    values = {"logits": logits, "score": score, "features": features[:, :: max(features.shape[1] // 3, 1)]}
    for key in ("loss", "learning_rate") if "history" in workspace.notes else ():
        values[key] = [epoch[key] for epoch in workspace.notes["history"]]
    if model.threshold is not None:
        values["threshold"] = model.threshold
    return {key: [float(f"{item:.6g}") for item in np.ravel(value)] for key, value in values.items()}


if __name__ == "__main__":
    previous_records, lines = json.loads(PATH.read_bytes()), []
    with tempfile.TemporaryDirectory() as directory_name:
        store = prepare_store(Path(directory_name))
        for case, arguments in list_cases().items():
            model, identity = build_case(*arguments)
            record = previous_records.get(case, {})
            if record.get("identity") != identity:
                record = {"identity": identity, "outputs": compute_outputs(model, store, Path(directory_name, case))}
                print(f"Recorded {case}")
            lines.append(f"{json.dumps(case)}: {json.dumps(record)}")
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
