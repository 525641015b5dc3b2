import hashlib
import json

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from uavbench.evaluation import frozen


@given(
    st.lists(st.none() | st.sampled_from(["a", "", "a\nb", ', "']) | st.text(max_size=4)),
    st.sampled_from(["str", object]),
)
def test_text_is_hashed_as_its_json_list(values, dtype):
    """Published results carry these hashes."""
    frozen.HASHED_ROWS, usual = 3, frozen.HASHED_ROWS
    try:
        found = frozen.digest(pd.DataFrame({"x": pd.Series(values, dtype=dtype)}))
    finally:
        frozen.HASHED_ROWS = usual
    assert found == hashlib.sha256(b"x" + json.dumps(values).encode()).hexdigest()[:32]
