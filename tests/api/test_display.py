"""How sizes and labels are written for people."""

import numpy as np
import pytest

from txstore._display import label_text, size


@pytest.mark.parametrize(
    ("label", "text"),
    [
        (np.datetime64("2025-01-31T00:00:00.000"), "2025-01-31"),
        (np.datetime64("2025-01-31T06:30:00.000"), "2025-01-31 06:30:00"),
        (np.datetime64("NaT", "s"), "NaT"),
        (True, "True"),
    ],
)
def test_a_label_loses_only_the_zeros_of_its_time(label, text):
    assert label_text(label) == text


def test_a_size_that_rounds_up_takes_the_next_unit():
    assert [size(count) for count in (999, 999_949, 999_999)] == ["999 B", "999.9 kB", "1.0 MB"]
