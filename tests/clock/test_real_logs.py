"""The fit on logs of real devices."""

import pytest
from clock_logs import compare_nodes, compare_with_counter
from harness import shared


@pytest.mark.parametrize(
    ("name", "ratio"), [("wifi_four_nodes", 0.5), ("wifi_polled", 0.5), ("wifi_polled_steps", 0.9)]
)
def test_nodes_on_one_clock_agree_better_than_by_least_squares(name, ratio):
    result = compare_nodes(shared(f"data/clocks/{name}.npz"))
    assert result.disagreement_ms <= ratio * result.least_squares_ms
    assert result.coverage > 0.95


def test_uncertainty_without_the_counter_covers_the_times_with_it():
    result = compare_with_counter(shared("data/clocks/radio_openbci.npz"))
    assert result.coverage > 0.95
    assert result.error_ms < 10
