"""Starting a build: its plan is said and its clock runs before torch is imported."""

from lutnas._util.deadline import Deadline
from lutnas._util.units import duration
from lutnas.pipeline.build.one_bar import one_bar
from lutnas.pipeline.build.request import BuildRequest
from lutnas.progress import OnProgress, Progress
from lutnas.results import BuildResult


def start_build(request: BuildRequest, on_progress: OnProgress) -> BuildResult:
    deadline = Deadline(request.seconds) if request.seconds else None
    on_progress(Progress(_plan(request)))
    with one_bar(on_progress, deadline) as report:
        from lutnas.pipeline.build.stage import Build

        return Build(request, deadline, report).run()


def _plan(request: BuildRequest) -> str:
    stages = ["read the photos"]
    names = [goal.query.name for goal in request.goals if goal.query.name]
    if names:
        stages.append(f"profile {' and '.join(names)} where a table is lacking")
    if request.original is None and not request.training.keys() & {"recipe", "teacher", "steps"}:
        stages.append("compare teachers and recipes")
    plan = f"Plan: {', '.join(stages)}, train, search, and test the winner."
    if not request.seconds:
        return plan
    return f"{plan} That takes up to about {duration(request.seconds)}, apart from downloads."
