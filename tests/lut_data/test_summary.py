import numpy as np
import pytest
from standins import visits_of

from lutnas.lut_data.records import Visit
from lutnas.lut_data.summary import retest_errors, summarise

TRUTH = {f"model{number}": 1 + number / 7 for number in range(30)}


def worst_error(visits, truth=TRUTH):
    summary = summarise(visits)
    return max(abs(summary[key] / ms - 1) for key, ms in truth.items())


@pytest.mark.parametrize("calm_share", [1, 0.5, 0.1])
def test_a_disturbance_is_taken_out_however_long_it_lasts(calm_share):
    visits = visits_of(TRUTH, pace=lambda moment: 1 if moment < calm_share else 2)
    assert worst_error(visits) < 0.01
    assert summarise(visits).disturbed_share == pytest.approx(1 - calm_share, abs=0.05)


def test_one_freak_visit_changes_nothing():
    visits = visits_of(TRUTH)
    visits[40].ms[0] /= 10
    visits[90].ms[0] *= 10
    assert worst_error(visits) < 0.01


def test_references_put_a_slow_sitting_on_the_scale_of_a_calm_one():
    later = {"model0": TRUTH["model0"], "model1": TRUTH["model1"], "new": 5.0, "newer": 0.1}
    visits = visits_of(TRUTH) + visits_of(later, sitting=1, pace=lambda _: 1.6)
    assert worst_error(visits, TRUTH | later) < 0.01


def test_retest_shows_drift():
    visits = visits_of(TRUTH, pace=lambda moment: 1 if moment < 0.5 else 1.3)
    assert np.median(retest_errors(visits, TRUTH)) == pytest.approx(0.3, abs=0.01)


def test_percentiles_keep_the_disturbed_calls():
    visits = [Visit("a", 0, 0, [1.0] * 8), Visit("a", 0, 1, [3.0] * 2), Visit("b", 0, 2, [9.0])]
    assert summarise(visits).timings["a"].percentiles_ms == (1.0, 3.0)


@pytest.mark.parametrize("ms", [[], [0.0], [-1.0], [float("nan")], [float("inf")]])
def test_an_unknown_never_becomes_a_time(ms):
    with pytest.raises(ValueError, match="must be times"):
        Visit("a", 0, 0, ms)
