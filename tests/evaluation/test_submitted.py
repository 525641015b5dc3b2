import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import uavbench
from uavbench.errors import UavbenchError
from uavbench.evaluation import parquet, submitted

COLUMNS = ["run", "segment", "predicted", "score", "rejected"]


@pytest.fixture(scope="module")
def ours(tones, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UAVBENCH_HOME", str(tmp_path_factory.mktemp("home")))
        return uavbench.evaluate("openset-4k2u@-12dB", tones, "psd-linear")


@pytest.fixture
def submit(tones):
    return lambda source: uavbench.evaluate("openset-4k2u@-12dB", tones, predictions=source, name="theirs")


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_our_own_predictions_score_the_same_in_any_order_and_their_labels_are_ignored(ours, submit, tmp_path, suffix):
    table = ours.predictions[COLUMNS].sample(frac=1, random_state=0).assign(label=lambda each: each["predicted"])
    getattr(table, f"to_{suffix[1:]}")(tmp_path / f"p{suffix}", index=False)
    result = submit(tmp_path / f"p{suffix}")
    assert (result.origin, result.splits, result.parameters) == ("submitted", ours.splits, None)
    assert result.metrics == {name: value for name, value in ours.metrics.items() if "val95" not in name}
    assert uavbench.verify(result.path).startswith("Verified 1 ")


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([",", ";", "\t", "|"]),
    st.sampled_from(".,"),
    st.sampled_from(["", "\ufeff", "My results\n\n"]),
    st.sampled_from([str, str.upper, str.title]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.permutations(COLUMNS),
)
def test_a_csv_reads_the_same_however_it_was_saved(ours, tmp_path, separator, decimal, title, case, ending, order):
    text = ours.predictions[order].to_csv(index=False, sep=separator, decimal=decimal, lineterminator=ending)
    (tmp_path / "p.csv").write_text(title + case(text), newline="")
    found = submitted.read(tmp_path / "p.csv", pd.read_parquet(ours.splits_path))
    assert found[COLUMNS].to_numpy().tolist() == ours.predictions[COLUMNS].to_numpy().tolist()


def first_set(column, value):
    return lambda table: table.assign(**{column: [value, *table[column][1:]]})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table[1:], "1 segments are missing: {first} .run 0"),
        (lambda table: table.query("run < 4"), "60 segments are missing: .* .run 4"),
        (lambda table: pd.concat([table, table[:1]]), "repeated: {first}"),
        (first_set("segment", "s0123"), "foreign.*: s0123"),
        (first_set("predicted", "ufo"), "not known in their run .'ufo'.: {first}"),
        (first_set("score", np.nan), "not a finite number: {first}"),
        (first_set("score", -np.inf), "not a finite number: {first}"),
        (first_set("score", "high"), "not a finite number: {first}"),
        (first_set("rejected", "maybe"), "'maybe'; it must be true or false"),
        (lambda table: table.assign(run=table["run"] + 1), "the runs are 0 to 4"),
        (lambda table: table.drop(columns="score"), "no column `score`"),
        (lambda table: table[:0], "no rows"),
    ],
)
def test_faults_are_refused_by_name(ours, submit, tmp_path, home, spoil, message):
    spoil(ours.predictions[COLUMNS]).to_csv(tmp_path / "p.csv", index=False)
    with pytest.raises(UavbenchError, match="p.csv: .*" + message.format(first=ours.predictions["segment"][0])):
        submit(tmp_path / "p.csv")
    assert not (home / "results").exists()


def test_other_predictions_never_replace_a_result(ours, submit):
    submit(ours.predictions)
    with pytest.raises(UavbenchError, match="never overwritten"):
        submit(ours.predictions.assign(score=0.0))


def test_files_past_the_limits_are_refused(submit, tmp_path):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate((parquet.MAX_MIB << 20) + 1)
    with pytest.raises(UavbenchError, match="larger than 512 MiB"):
        submit(tmp_path / "large.csv")
    pd.DataFrame({"run": np.zeros(parquet.MAX_ROWS + 1, bool)}).to_parquet(tmp_path / "long.parquet")
    with pytest.raises(UavbenchError, match="more than 10,000,000 rows"):
        submit(tmp_path / "long.parquet")
