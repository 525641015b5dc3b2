"""SigMF metadata as a source of labels."""

import json
import tracemalloc

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import replicas
from tests.datasets.discovery import discover_captures, get_labels, write_captures
from uavbench.formats import sigmf
from uavbench.use import timeline


def annotate(label, start, count=None):
    return {"core:label": label, "core:sample_start": start, "core:sample_count": count}


def write_prediction(path, dataset, labels):
    """Write what `predict` of version 0.2.0 writes."""
    fields = {"core:datatype": "cf32_le", "core:sample_rate": 1e6, "core:version": "1.2.0"}
    fields |= {"core:num_channels": 1, "core:dataset": dataset} if dataset else {"core:metadata_only": True}
    annotations = [annotate(label, 0, 100) | {"core:generator": "uavbench predict"} for label in labels]
    document = {"global": fields, "captures": [{"core:sample_start": 0}], "annotations": annotations}
    path.write_text(json.dumps(document, indent=1) + "\n")


@pytest.mark.parametrize("labels", [["predicted"], []])
@pytest.mark.parametrize("dataset", ["m.sigmf-data", "raw.iq", None])
@pytest.mark.parametrize("name", ["a", "raw", "z"])
def test_predictions_change_no_recording(tmp_path, name, dataset, labels):
    write_captures(tmp_path, ["c/raw.iq"])
    replicas.update_sigmf(replicas.sigmf(tmp_path / "c" / "m", replicas.noise(200)), annotations=[annotate("true", 0)])
    expected = {mode: discover_captures(tmp_path, labels=mode)[0] for mode in ("files", "annotations")}
    write_prediction(tmp_path / "c" / f"{name}.sigmf-meta", dataset, labels)
    for mode, expected_recordings in expected.items():
        recordings, reasons = discover_captures(tmp_path, labels=mode)
        assert recordings == expected_recordings
        assert "not ground truth" in reasons[f"c/{name}.sigmf-meta"]


@pytest.mark.parametrize("decision", ["predicted", timeline.IDLE])
@pytest.mark.parametrize("name", ["x.sigmf-meta", "labels.csv"])
def test_the_current_outputs_of_predict_are_recognized(tmp_path, name, decision):
    recordings = discover_captures(write_captures(tmp_path, ["x.iq"]))[0]
    table = pd.DataFrame([["x.iq", 0.0, 0.001, 0, decision, "predicted", 0.5]], columns=timeline.COLUMNS)
    timeline.write(tmp_path / name, [timeline.Timeline(table, None, None, 1e6, 1e6, recordings["x.iq"].source)])
    actual, reasons = discover_captures(tmp_path)
    assert actual == recordings
    assert "not ground truth" in reasons[name]


def test_predictions_copied_into_true_metadata_give_no_label(tmp_path):
    annotations = [annotate("true", 0, 50), annotate("predicted", 0, 100) | {"core:generator": "uavbench predict"}]
    replicas.update_sigmf(replicas.sigmf(tmp_path / "x", replicas.noise(200)), annotations=annotations)
    assert get_labels(tmp_path, labels="annotations") == {"x.sigmf-data#true": "true"}


@pytest.mark.parametrize("name", ["labels.csv", "a/labels.csv", "a/x.csv", "a/x.svg", "a/x.safetensors", "a/x.onnx"])
def test_other_outputs_are_left_out(tmp_path, name):
    write_captures(tmp_path, ["a/1.iq"])
    (tmp_path / name).write_text("capture,start_s,end_s,receiver,decision,nearest,score\na/1.iq,0,1,0,b,b,1\n")
    assert (get_labels(tmp_path), list(discover_captures(tmp_path)[1])) == ({"a/1.iq": "a"}, [name])


def test_a_second_metadata_file_does_not_replace_the_first(tmp_path):
    stem = replicas.sigmf(tmp_path / "a" / "x", replicas.noise(200))
    replicas.update_sigmf(stem, annotations=[annotate("true", 0)])
    other = {"global": {"core:datatype": "ci8", "core:dataset": "x.sigmf-data"}, "annotations": [annotate("other", 0)]}
    stem.with_name("y.sigmf-meta").write_text(json.dumps(other))
    recordings, reasons = discover_captures(tmp_path, labels="annotations")
    assert (list(recordings), list(reasons)) == (["a/x.sigmf-data#true"], ["a/y.sigmf-meta"])


@given(
    st.integers(0, 20),
    st.sets(st.integers(0, 40), max_size=4),
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 30), st.none() | st.integers(0, 12)), max_size=6),
)
def test_annotations_label_the_samples_at_their_absolute_indexes(offset, capture_starts, annotations):
    meta = sigmf.Meta.model_validate(
        {
            "global": {"core:datatype": "cf32", "core:offset": offset},
            "captures": [{"core:sample_start": start} for start in sorted(capture_starts)],
            "annotations": [annotate(*annotation) for annotation in annotations],
        }
    )
    spans = [(label, *span) for label, items in meta.labelled_spans().items() for span in meta.split_at_captures(items)]
    assert not any(start < boundary - offset < stop for _, start, stop in spans for boundary in capture_starts)
    for index in range(offset, 45):
        expected = {
            label
            for label, start, count in annotations
            if start <= index
            and (index < start + count if count is not None else not capture_starts & {*range(start + 1, index + 1)})
        }
        actual = [label for label, start, stop in spans if start <= index - offset < stop]
        assert actual == (list(expected) if len(expected) == 1 else [])


def test_center_frequencies_come_from_the_captures_that_a_recording_covers(tmp_path):
    captures = [{"core:sample_start": 0, "core:frequency": 2.44e9}, {"core:sample_start": 100, "core:frequency": 5.8e9}]
    annotations = [annotate("low", 0, 100), annotate("high", 100, 50)]
    replicas.update_sigmf(
        replicas.sigmf(tmp_path / "x", replicas.noise(200)), captures=captures, annotations=annotations
    )
    replicas.update_sigmf(replicas.sigmf(tmp_path / "y", replicas.noise(200)), captures=captures[:1])
    assert get_labels(tmp_path, "center_frequency_hz") == {"x.sigmf-data": None, "y.sigmf-data": 2.44e9}
    assert get_labels(tmp_path, "center_frequency_hz", labels="annotations") == {
        "x.sigmf-data#low": 2.44e9,
        "x.sigmf-data#high": 5.8e9,
    }


@pytest.mark.parametrize("label_count", [2, 2000])
def test_memory_is_linear_in_captures_and_annotations(tmp_path, label_count):
    starts = range(0, 8 * 2000, 8)
    stem = replicas.sigmf(tmp_path / "x", replicas.noise(starts.stop), starts=starts)
    replicas.update_sigmf(stem, annotations=[annotate(f"c{start // 8 % label_count}", start, 8) for start in starts])
    tracemalloc.start()
    try:
        runs = []
        for recording in discover_captures(tmp_path, labels="annotations")[0].values():
            with recording.source.open() as signal:
                runs += signal.runs.tolist()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sorted(runs) == [[start, start + 8] for start in starts]
    assert peak_bytes < 8000 * len(starts)
