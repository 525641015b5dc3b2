import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import uavbench
from uavbench.errors import DamagedError, UavbenchError
from uavbench.formats.torch_zip import open_archive

CLASS_STATS = ",class,class_int,count\n0,DJI,0,2194\n1,Noise,4,52552\n"


def normalised(x):
    return (x / x.square().mean(dim=-1, keepdim=True).sqrt()).numpy()


@pytest.fixture
def v1(tmp_path):
    torch.manual_seed(0)
    numbers = torch.arange(42)
    data = {
        "x_iq": torch.randn(42, 2, 16_384),
        "x_spec": torch.zeros(42, 2, 8, 8),
        "y": numbers % 7,
        "snr": (numbers % 2 * 22 - 20).int(),
        "duty_cycle": torch.ones(42),
    }
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw" / "class_stats.csv").write_text(CLASS_STATS)
    torch.save(data, tmp_path / "raw" / "dataset.pt")
    return data


def test_version_1(v1, tmp_path):
    store = uavbench.prepare("noisy-drone-rf", tmp_path / "raw", workers=1)
    index, rows = store.index, store.index["start"].to_numpy() // 16_384
    assert sorted(rows) == list(range(42))
    np.testing.assert_allclose(store.read(slice(None)), normalised(v1["x_iq"][rows]), atol=1e-5)
    assert index["source_snr_db"].tolist() == v1["snr"][rows].tolist()
    assert dict(zip(v1["y"][rows].tolist(), index["label"]))[4] == "background"
    with pytest.raises(UavbenchError, match="Use cv5-paper"):
        uavbench.evaluate("cv5", model="chance")
    result = uavbench.evaluate("cv5-paper", model="chance")
    assert list(result.by_snr_db) == ["-20", "2"]
    quiet = result.predictions.query("source_snr_db == 2")
    recalls = (quiet["label"] == quiet["predicted"]).groupby([quiet["run"], quiet["label"]]).mean()
    assert result.by_snr_db["2"].runs == pytest.approx(recalls.groupby("run").mean().tolist())


def test_version_2(tmp_path):
    folder, x = tmp_path / "raw" / "drone_RF_data", torch.randn(2, 1_048_576, dtype=torch.float64)
    folder.mkdir(parents=True)
    for name in ("sample1_target4_snr-14", "sample2_target9_snr0", "sample3_target0_snr6"):
        torch.save({"x_iq": x, "y": 4, "snr": torch.tensor(-14)}, folder / f"IQdata_{name}.pt")
    os.truncate(folder / "IQdata_sample3_target0_snr6.pt", 10**6)
    store = uavbench.prepare("noisy-drone-rf-v2", tmp_path / "raw", skip_damaged=True, workers=1)
    assert store.index[["label", "source_snr_db"]].to_numpy().tolist() == [["background", -14]]
    np.testing.assert_allclose(store.read([0])[0], normalised(x), atol=1e-4)
    assert [each.reason.split()[0] for each in store.manifest.excluded] == ["truncated,", "unknown"]


def test_another_class_order_is_noticed(v1, tmp_path):
    (tmp_path / "raw" / "class_stats.csv").write_text(CLASS_STATS.replace("Noise,4", "Noise,6"))
    with pytest.raises(UavbenchError, match="calls class 6 'Noise'"):
        uavbench.prepare("noisy-drone-rf", tmp_path / "raw")


def test_the_pickles_code_never_runs(v1, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(v1 | {"extra": Marker()}, tmp_path / "raw" / "dataset.pt")
    assert len(uavbench.prepare("noisy-drone-rf", tmp_path / "raw", workers=1)) == 42
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 4])
def test_views_of_a_storage_read_as_torch_has_them(tmp_path, protocol):
    base = torch.arange(240).reshape(4, 6, 10)
    tensors = {
        "offset": base[1:, 2],
        "permuted": base.float().permute(0, 2, 1),
        "scalar": torch.tensor(3, dtype=torch.int8),
    }
    torch.save(tensors | {"other": [1.5, None, {"a": np.ones(2)}]}, tmp_path / "x.pt", pickle_protocol=protocol)
    with open_archive(tmp_path / "x.pt") as archive:
        for name, tensor in tensors.items():
            np.testing.assert_array_equal(archive.tensor(name).read(), tensor)


def test_any_damage_is_reported_as_such(tmp_path):
    torch.save({"x": torch.ones(3, 2)}, tmp_path / "x.pt")
    whole = (tmp_path / "x.pt").read_bytes()

    @given(st.integers(0, len(whole) - 1), st.integers(0, 255))
    def check(position, value):
        (tmp_path / "x.pt").write_bytes(whole[:position] + bytes([value]) + whole[position + 1 :])
        try:
            with open_archive(tmp_path / "x.pt") as archive:
                assert archive.tensor("x").read().shape == (3, 2)
        except (DamagedError, OSError) as error:
            assert str(error)

    check()


def test_the_simulated_twin_has_its_stated_snr(tmp_path):
    store = uavbench.prepare("simulated-noisy", set={"snrs_db": [-20, 20], "background_vectors": 8})
    index = store.index
    assert (store.points, index["label"].nunique(), index["session"].isna().all()) == (16_384, 7, True)
    clean = index[~index["recording"].str.contains("interference")]
    floor = clean.query("label == 'background'")["power_0"].mean()
    rows = clean.query("label != 'background' and source_snr_db == 20")
    power = (store.read(rows.index) ** 2).mean(axis=1) * rows["power_0"].to_numpy()[:, None] / floor
    in_burst = power.reshape(len(rows), -1, 512).mean(axis=2).max(axis=1)
    np.testing.assert_allclose(10 * np.log10(in_burst), 20, atol=1.5)
