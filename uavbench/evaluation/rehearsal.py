"""Before any training: check each model against its task, and say how long all will take."""

from functools import partial

from uavbench import console, jobs, recipes
from uavbench.evaluation.failures import Failure, call_isolated
from uavbench.evaluation.run import RunJob
from uavbench.evaluation.threads import use_thread_count
from uavbench.jobs import gpus
from uavbench.jobs.local import Local
from uavbench.models.base import build


def rehearse(
    todo: list[RunJob], forecast: bool, pool: jobs.Pool | None = None, failures: dict[str, Failure] | None = None
) -> float:
    """Check the models of `todo`, and return the estimated seconds of their trainings on `pool`.

    A cluster does this itself, since this machine may lack the device. If `failures` is given, a model's exception
    is not raised, but stored there under the key of each training that it affects.
    """
    trainings = {job.key: job for job in todo if not job.trained}
    alike: dict[str, list[RunJob]] = {}
    for job in trainings.values():
        kind = job.task.recipe.identity(), job.store.name, job.feed.shape, job.setup.protocol.scheme, len(job.run.known)
        alike.setdefault(recipes.digest(kind), []).append(job)
    groups = {group[0].key: group for group in alike.values()}
    as_published = any(job.setup.budget.steps is None and job.setup.model.training for job in trainings.values())
    timed, pool = forecast or as_published, pool or Local(1)
    is_local = isinstance(pool, Local)
    if isinstance(pool, Local):
        # A process holds a GPU until it exits, so one that will start workers must not use a GPU itself.
        has_workers = pool.count_workers(len({job.key for job in todo}), any(job.may_use_gpu for job in todo)) > 1
        uses_gpu = any(job.device != "cpu" and job.takes_device for job in trainings.values())
        pool = Local(1, is_isolated=has_workers and uses_gpu and bool(gpus.list_visible()))
    if timed:
        console.say(f"{len(trainings)} trainings are needed." + " Timing a step of each model." * bool(trainings))
    firsts = [trainings[key] for key in groups]
    outcomes = pool.run(
        partial(_try, timed) if failures is None else partial(call_isolated, _try, timed),
        [firsts] if firsts else [],
        needs=lambda job: [job.store.path],
        gpu=not is_local and any(job.may_use_gpu for job in firsts),
    )
    seconds = 0.0
    for job, outcome in outcomes:
        if not isinstance(outcome, Failure):
            seconds += len(groups[job.key]) * outcome
        elif failures is not None:
            failures |= {member.key: outcome for member in groups[job.key]}
    if timed and trainings:
        hint = " --budget cpu is shorter." * as_published
        console.say(f"They will take about {console.duration(seconds)} {pool.place}. After Ctrl-C they resume.{hint}")
    return seconds


def _try(timed: bool, job: RunJob) -> float:
    """Building the model checks it. Returns the seconds that its run would take."""
    with use_thread_count(job.setup.model, job.setup.threads or 1):
        model = build(job.task, job.device)
        if not timed:
            return 0
        train, val = (job.labelled(job.run, rows) for rows in (job.run.train, job.run.val))
        train = train.every_crop()
        return model.estimate_seconds(train, val, (len(val) + job.run.test.size) * train.feed.tiles)
