"""Recordings that share samples share a session, and no others do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import uavbench
from tests import replicas
from uavbench.store import copies, overlap

ORIGINAL = replicas.noise(300_000) + replicas.tone(300_000, 0.1)
COPIES = {
    "bytes": ORIGINAL,
    "head": ORIGINAL[:20_000],
    "middle": ORIGINAL[123_457:140_000],
    "gain": np.float32(0.37) * ORIGINAL,
    "int16": (ORIGINAL.view(np.float32) * 5000).round().view(np.complex64) / np.float32(32768),
    "joined": np.concatenate([replicas.noise(50_001, 5), ORIGINAL[-30_000:]]),
}


def get_sessions(store):
    return {name: entry.labels.session for name, entry in store.manifest.recordings.items()}


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_joins_the_session_of_its_original(prepare, tmp_path, kind):
    replicas.raw(tmp_path / "source/a/f0.iq", ORIGINAL)
    replicas.raw(tmp_path / "source/a/f1.iq", replicas.noise(300_000, 1) + replicas.tone(300_000, 0.1))
    prepare(view="blocks", set={"points": 1024})
    np.save(tmp_path / "source/a/z.npy", COPIES[kind])
    store = prepare(view="blocks", set={"points": 1024})
    assert get_sessions(store) == {"a/f0.iq": "a/f0.iq", "a/f1.iq": "a/f1.iq", "a/z.npy": "a/f0.iq"}
    uavbench.verify(store.path, sources=True, workers=1)


def test_a_cut_from_blocks_longer_than_one_read_is_found(prepare, tmp_path, monkeypatch):
    monkeypatch.setattr(overlap, "READ_LENGTH", 200)
    replicas.raw(tmp_path / "source/a/f0.iq", ORIGINAL)
    replicas.raw(tmp_path / "source/a/z.iq", COPIES["middle"])
    assert set(get_sessions(prepare()).values()) == {"a/f0.iq"}


@pytest.mark.parametrize("kind", ["squelched", "silent", "tone", "replayed", "two_bits"])
def test_independent_recordings_keep_their_sessions(prepare, tmp_path, kind):
    for seed in range(30):
        noise = replicas.noise(8192, seed + 1)
        samples = {
            "squelched": noise * (np.arange(8192) // 400 == 1),
            "silent": 0 * noise,
            "tone": replicas.tone(8192, 0.05) + noise / 100,
            "replayed": ORIGINAL[:8192] + noise / 100,
            "two_bits": noise.round(),
        }[kind]
        replicas.raw(tmp_path / f"source/a/{seed}.iq", samples.astype(np.complex64))
    store = prepare()
    assert len(set(get_sessions(store).values())) == 30
    assert not copies.identical_recordings(store)


def test_many_copies_give_a_linear_number_of_pairs():
    anchors = np.array([(1, 0), (2, 100), (3, 200)], overlap.anchors.DTYPE)
    names = [str(index) for index in range(3000)]
    pairs = overlap.match_anchors(dict.fromkeys(names, anchors))
    assert len(pairs) <= overlap.MAX_PARTNERS * len(names)
    assert len(overlap.merge_sessions(dict(zip(names, names)), pairs)) == len(names) - 1


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1))
def test_merged_sessions_are_the_connected_components(edges):
    sessions = {str(index): str(index) for index in range(10)}
    merged = sessions | overlap.merge_sessions(sessions, {(str(first), str(second)) for first, second in edges})
    _, components = connected_components(coo_array((np.ones(len(edges)), np.transpose(edges)), (10, 10)), False)
    assert [int(session) for session in merged.values()] == [components.tolist().index(item) for item in components]
