"""Each baseline against its source's parameter count and against its formula, written out again with NumPy."""

import numpy as np
import pytest
import torch
from scipy import signal, special, stats
from scipy.spatial import distance
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.utils import compute_sample_weight

from tests.models.tasks import make
from uavbench import recipes
from uavbench.models import softmax_regression
from uavbench.models.base import Outputs, build
from uavbench.models.closed_set import recurrent
from uavbench.models.network import Batch, Forward
from uavbench.models.open_set import openmax, proser
from uavbench.models.recipe import Scorer, load_budget, load_model
from uavbench.models.scorers import fit_scorer

LABELS = np.arange(8) % 4


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network(name, **options):
    return make(name, "paper", **options).network.eval()


def batch(points):
    return Batch(torch.randn(8, 2, points), torch.from_numpy(LABELS), torch.arange(8), 1)


def array(tensor):
    return tensor.detach().double().numpy()


def cross_entropy(logits, labels):
    return -special.log_softmax(logits, axis=1)[np.arange(len(logits)), labels].mean()


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("resnet1d", {"classes": 10}, 359_946),
        ("resnet1d", {"classes": 24, "points": 1024}, 165_144),
        ("gru", {"classes": 11}, 151_179),
        ("mcldnn", {"classes": 11}, 406_199),
        ("iqformer", {"classes": 10}, 422_056),
        ("iqformer", {"classes": 11, "depths": [2, 3, 2]}, 355_049),
        ("rf-uavnet", {"classes": 10}, 10_954),
        ("s3r", {"classes": 4, "bins": None}, 5_156_780 + 128 * 4),
        ("s3r", {"classes": 18, "points": 512 * 512}, 34_633_402 + 128 * 18),
        # torchvision's published counts, less the third colour's weights.
        ("resnet18", {"classes": 1000, "points": 16_384}, 11_689_512 - 64 * 7 * 7),
        ("swin", {"classes": 1000, "points": 16_384}, 28_288_354 - 96 * 4 * 4),
    ],
)
def test_parameter_count(name, options, count):
    assert make(name, "paper", **options).parameters == count


def test_four_open_set_baselines_share_a_backbone_and_ge_osrs_training():
    models = [make(name, "cpu") for name in ("openmax", "arpl", "proser", "cssr")]
    for model in models:
        assert model.settings == make("ge-osr", "cpu").settings
        torch.testing.assert_close(model.network.backbone.state_dict(), models[0].network.backbone.state_dict())


@pytest.mark.parametrize("name", ["gru", "mcldnn"])
def test_recurrence_by_stretches_has_the_gradients_of_one_pass(name, monkeypatch):
    net, data = network(name), batch(700)
    found = []
    for by_stretches in (True, False):
        monkeypatch.setattr(recurrent, "can_replace_operators", lambda answer=by_stretches: answer)
        loss = net.loss(data)
        found.append((loss, torch.autograd.grad(loss, list(net.parameters()))))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-6)


def test_iqformers_second_input_is_the_real_part_of_scipys_stft():
    x = torch.randn(1, 2, 200)
    spectrum = signal.stft(array(x)[0, 0], window="blackman", nperseg=31, noverlap=30, nfft=128)[2]
    np.testing.assert_allclose(array(network("iqformer").real_stft(x))[0], spectrum[:32].real, atol=1e-6)


def test_openmax_tail_is_the_shifted_weibull():
    tail = np.sort(np.random.default_rng(0).gamma(2, 0.05, 300))[-20:]
    location, scale = openmax.fit_tail(tail)
    logs = np.log(tail - tail.min() + 10_000)
    # The logarithm of a Weibull variable is exactly a minimum-type Gumbel one.
    exact = stats.gumbel_l(*stats.gumbel_l.fit((logs - logs.mean()) / logs.std()))
    expected = exact.cdf((logs - logs.mean()) / logs.std())
    np.testing.assert_allclose(stats.gumbel_l(location, scale).cdf(tail), expected, atol=1e-3)


def test_openmax_recalibration():
    revised = openmax.recalibrate(torch.tensor([[1.0, 4, 2]]), torch.tensor([[0.9, 0.5, 0.2]]), ranks=2)
    np.testing.assert_allclose(array(revised)[0], special.log_softmax([1, 2, 1.8, 2.2]), atol=1e-6)


def test_openmax_predicts_its_networks_class_even_for_an_outlier():
    net, logits = network("openmax", classes=3), torch.tensor([[5.0, 4, 0]])
    net.means[:], net.tails[:] = torch.eye(3), torch.tensor([[0.0, 0.01], [9, 0.01], [9, 0.01]])
    class_logits, score = net.decide(Forward(logits, logits))
    np.testing.assert_array_equal(array(class_logits), array(logits))
    # Recalibration moves all of class 0's logit to "unknown".
    assert score.item() == pytest.approx(special.logit(special.softmax([0, 4, 0, 5])[1]))


def test_iqformer_drops_only_attention_blocks_at_the_sources_rates():
    blocks, x = network("iqformer").train().stages[:-1], torch.randn(1, 8, 64).expand(200, -1, -1).contiguous()
    is_random = [not torch.allclose(output := block(x), output[:1], atol=1e-5) for block in blocks]
    assert is_random == [False, False, True] * 3
    assert [block.drop_path for block in blocks[2::3]] == pytest.approx([0.2 * index / 8 for index in (2, 5, 8)])


@pytest.mark.parametrize(("block_length", "bins", "hop"), [(None, 512, 256), (256, 256, 256)])
def test_s3r_has_its_sources_bins_unless_a_block_is_shorter(block_length, bins, hop):
    task, x = make("chance").task, torch.randn(1, 2, 4096)
    overrides = {"recipe": load_model("s3r", task.budget), "block_length": block_length}
    net = build(task.model_copy(update=overrides), "cpu").network
    options = {"window": "hann", "nperseg": bins, "noverlap": bins - hop, "detrend": False, "return_onesided": False}
    power = signal.spectrogram(array(x)[0, 0] + 1j * array(x)[0, 1], **options)[2]
    expected = stats.zscore(np.log(np.fft.fftshift(power.T, axes=1)), axis=None)
    np.testing.assert_allclose(array(net.spectrogram(x))[0, 0], expected, atol=1e-2)


@pytest.mark.parametrize("budget", ["cpu", "smoke", "paper"])
def test_a_budget_crops_slices_alike_for_every_model(budget, tmp_path):
    (tmp_path / "uncropped.toml").write_text('extends = "burstnet"\ncrop_points = 131072')
    models = [*recipes.names("models"), tmp_path / "uncropped.toml", LogisticRegression()]
    point_counts = {load_model(model, load_budget(budget), 131_072).crop_points or 131_072 for model in models}
    assert point_counts == {131_072 if budget == "paper" else 16_384}


def test_the_solver_for_many_classes_finds_scikit_learns_optimum():
    generator = np.random.default_rng(0)
    labels = np.r_[np.arange(240) % 40, np.zeros(30, int)]
    x = stats.zscore((generator.normal(size=(40, 12))[labels] + generator.normal(size=(270, 12))).cumsum(axis=1))
    for inverse_penalty, (weight, bias) in zip([0.01, 1], softmax_regression.iterate_fits(x, labels, [0.01, 1])):
        expected = LogisticRegression(tol=1e-8, max_iter=5000)
        expected.fit(x, labels, inverse_penalty * compute_sample_weight("balanced", labels))
        np.testing.assert_allclose(special.softmax(x @ weight.T + bias, axis=1), expected.predict_proba(x), atol=5e-3)


def test_arpl_loss():
    net, data = network("arpl"), batch(128)
    features, points = array(net(data.x).features), array(net.points)
    squared = distance.cdist(features, points, "sqeuclidean") / 128
    expected = cross_entropy(squared - features @ points.T, LABELS) + 0.1 * (squared[range(8), LABELS] + 1).mean()
    assert net.loss(data).item() == pytest.approx(expected, rel=1e-4)


def test_proser_loss():
    plain, mixed, different = torch.randn(8, 5), torch.randn(8, 5), torch.arange(8) < 3
    masked = array(plain)
    masked[range(8), LABELS] = -1e9
    expected = (
        cross_entropy(array(plain), LABELS) + cross_entropy(masked, 4) + 0.01 * cross_entropy(array(mixed)[:3], 4)
    )
    found = proser.placeholder_loss(plain, torch.from_numpy(LABELS), mixed, different, network("proser").settings)
    assert found.item() == pytest.approx(expected, rel=1e-5)


def test_cssr_loss_and_score():
    net, data = network("cssr"), batch(256)
    with torch.no_grad():
        out = net(data.x)
        net.after_training(lambda: iter([(out, data.labels)]))
    maps = array(out.extra)
    rebuilt = [np.tanh(maps @ array(coder[0].weight).T) @ array(coder[2].weight).T for coder in net.coders]
    local = -0.1 * np.abs(np.array(rebuilt) - maps).sum(axis=3)
    probabilities = special.softmax(local, axis=0).mean(axis=2).T
    assert net.loss(data).item() == pytest.approx(-np.log(probabilities[range(8), LABELS]).mean(), rel=1e-4)

    predicted = probabilities.argmax(axis=1)
    grams = np.einsum("npi,npj->nij", maps**8, maps**8) ** (1 / 8)
    levels = {c: maps[predicted == c].mean(axis=(0, 1)) for c in set(predicted)}
    terms = [
        (
            (local[c, n] / maps[n].mean(axis=1) ** 2).mean(),
            (maps[n] * levels[c] / (sum(levels.values()) + 1e-12)).mean(),
            (grams[n] * grams[predicted == c].mean(axis=0)).sum(),
        )
        for n, c in enumerate(predicted)
    ]
    np.testing.assert_allclose(array(net.decide(out)[1]), stats.zscore(terms, ddof=1).sum(axis=1), atol=1e-2)


def test_s3r_loss():
    net, data = network("s3r", bins=64), batch(4096)
    net.centres.data *= 0.7  # some are then within the margin
    logits, semantic, _ = net(data.x)
    apart, own = distance.cdist(array(semantic), array(net.centres)), np.eye(4, dtype=bool)[LABELS]
    push = np.maximum(8 - apart[~own], 0).mean()
    expected = 0.05 * apart[own].mean() + push + 0.1 * cross_entropy(array(logits), LABELS)
    assert push > 0
    assert net.loss(data).item() == pytest.approx(expected, rel=1e-4)


def test_s3r_decision():
    net, labels = network("s3r", shrinkage=0, bins=64), torch.arange(1200) % 4
    semantic = torch.randn(1200, 128) + labels[:, None]
    net.after_training(lambda: iter([(Forward(semantic, semantic), labels)]))
    own = array(semantic[labels == 2])
    apart = distance.cdist(own, [own.mean(axis=0)], "mahalanobis", VI=np.linalg.pinv(np.cov(own.T, bias=True)))[:, 0]
    margins, _ = net.decide(Forward(semantic, semantic[labels == 2]))
    np.testing.assert_allclose(array(margins)[:, 2], apart.max() - apart, atol=1e-3)


def test_scorers():
    random = np.random.default_rng(0)
    train, labels = random.normal(size=(90, 6)), np.arange(90) % 3
    test = Outputs(random.normal(size=(20, 3)), np.zeros(20), random.normal(size=(20, 6)))
    unit, query = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (train, test.features))
    means = np.array([unit[labels == label].mean(axis=0) for label in range(3)])
    precision = LedoitWolf(assume_centered=True).fit(unit - means[labels]).precision_
    expected = {
        "max-softmax": special.logit(special.softmax(test.logits, axis=1).max(axis=1)),
        "max-logit": test.logits.max(axis=1),
        "energy": special.logsumexp(test.logits, axis=1),
        "knn": -np.sort(distance.cdist(query, unit))[:, 4],
        "mahalanobis": -distance.cdist(query, means, "mahalanobis", VI=precision).min(axis=1),
    }
    for method, scores in expected.items():
        scorer = Scorer(name=method, method=method, neighbours=5)
        np.testing.assert_allclose(fit_scorer(scorer, lambda: train, labels)(test), scores)
