"""A trial as the fields that `measure` and `search` both report."""

from typing import Any

from lutnas.api.results import Moment
from lutnas.profiler.engine import Startup
from lutnas.profiler.trial import Trial


def trial_fields(trial: Trial, startup: Startup) -> dict[str, Any]:
    return {
        "held_ms": trial.held_ms,
        "p50_ms": trial.percentile_ms("median"),
        "p90_ms": trial.percentile_ms("p90"),
        "p99_ms": trial.percentile_ms("p99"),
        "timeline": [
            Moment(at_s=at, p50_ms=p50, slowest_ms=most) for at, p50, most in trial.timeline()
        ],
        **startup._asdict(),
    }
