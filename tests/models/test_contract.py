"""What every built-in model and scorer must do."""

from functools import cache

import numpy as np
import pytest

import uavbench
from tests import replicas
from tests.models.tasks import make, session
from uavbench import metrics, recipes
from uavbench.models.base import Workspace, build
from uavbench.models.recipe import Scorer, load_budget, load_model
from uavbench.models.scorers import fit_scorer
from uavbench.models.segments import Segments
from uavbench.models.weights import read_arrays, write_arrays

CLASSES = 3
USUAL = {"steps": 60, "rounds": 1, "batch_size": 12}
# Segments as short as each kind of network takes, and FFTs to match.
SPECTROGRAM = {"points": 2176, "fft_divisor": 32}
SPECIAL = {
    "mrs_net:MrsNet": SPECTROGRAM,
    "closed_set.image:ImageNetwork": SPECTROGRAM | {"points": 1088, "steps": 30},
    "closed_set.iqformer:IqFormer": {"steps": 120},
    "burstnet.network:BurstNet": {"points": 1024},
    "burstnet.network:AugmentedGeOsr": {"points": 1024},
    "open_set.s3r:S3r": {"points": 4096, "bins": 64},
}


def distinct_models():
    """Twins that differ only in their receivers or their seed are the same model on a store with one receiver."""
    found = {}
    for name in sorted(recipes.names("models"), key=len):
        identity = load_model(name, load_budget("cpu")).identity() | {"receivers": None, "seed": None}
        found.setdefault(recipes.digest(identity), name)
    return sorted(set(found.values()) - {"chance"})


def separation(known, unknown):
    """How often an unknown scores below a real member of the class that it is taken for.

    Classes are kept apart because a short training leaves each at a level of its own.
    """
    alike = known.logits.argmax(axis=1)[:, None] == unknown.logits.argmax(axis=1)
    return (known.score[:, None] > unknown.score)[alike].mean()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Classes 0 to 2 are tones in noise. The unknown, 3, is by turns noise alone, their sum, and a splice."""
    folder = tmp_path_factory.mktemp("contract")

    @cache
    def store(points):
        tones = [replicas.tone(32 * points, cycles) for cycles in (1 / 32, 3 / 32, -2 / 32)]
        segment, point = np.divmod(np.arange(32 * points), points)
        unknown = np.choose(segment % 3, [0 * tones[0], sum(tones) / 3**0.5, np.choose(3 * point // points, tones)])
        for label, signal in enumerate([*tones, unknown]):
            for number in range(3):
                samples = signal + 0.5 * replicas.noise(signal.size, seed=10 * label + number)
                replicas.raw(folder / f"source-{points}" / f"class{label}" / f"{number}.iq", samples)
        options = {"view": "slices", "format": "cf32", "sample_rate": 1e6, "workers": 1, "set": {"points": points}}
        return uavbench.prepare("captures", folder / f"source-{points}", folder / str(points), **options)

    def train(name):
        recipe = load_model(name, load_budget("cpu"))
        changes = {"points": 128} | (USUAL if recipe.training else {}) | SPECIAL.get(recipe.implementation, {})
        data = store(changes["points"])
        model = make(name, classes=CLASSES, **changes)
        fitted, val, known = (session(data, number, range(CLASSES)) for number in range(3))
        model.fit(fitted, val, Workspace(folder / name, folder))
        return model, fitted, known, session(data, 2, [CLASSES])

    return train


@pytest.mark.parametrize("name", distinct_models())
def test_model(trained, name, tmp_path):
    model, _, known, unknown = trained(name)
    outputs = model.predict(known)
    assert outputs.logits.shape == (len(known), CLASSES)
    assert metrics.accuracy(known.labels, outputs.logits.argmax(axis=1)) >= 0.9
    assert separation(outputs, model.predict(unknown)) > 0.55

    tolerance = 0.05 if model.precision == "bfloat16" else 1e-3
    for alone, together in zip(model.predict(Segments(known.feed, known.rows[:1])), outputs):
        np.testing.assert_allclose(alone, together[:1], atol=tolerance * np.abs(together).max())

    write_arrays(tmp_path / "weights", model.state())
    loaded = build(model.task, "cpu")
    loaded.load_state(read_arrays(tmp_path / "weights")[0])
    assert loaded.threshold == model.threshold
    for after, before in zip(loaded.predict(known), outputs):
        np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize("name", recipes.names("scorers"))
def test_scorer(trained, name):
    model, fitted, known, unknown = trained("rf-uavnet")
    scorer = Scorer.parse(recipes.load("scorers", name), name)
    score = fit_scorer(scorer, lambda: model.predict(fitted).features, fitted.labels)
    scores = score(model.predict(known))
    assert metrics.auroc(scores, score(model.predict(unknown))) >= 0.9
    np.testing.assert_allclose(
        score(model.predict(Segments(known.feed, known.rows[:1]))), scores[:1], atol=1e-3 * np.abs(scores).max()
    )


def test_chance_is_at_chance(tones):
    result = uavbench.evaluate("openset-4k2u", tones, "chance")
    assert result.metrics["accuracy"].mean == pytest.approx(0.25, abs=0.1)
    assert result.metrics["auroc"].mean == pytest.approx(0.5, abs=0.1)
