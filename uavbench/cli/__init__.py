"""The command line: parse, call one library function, print. Heavy imports wait until a command needs them."""

import errno
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import uavbench
from uavbench import console, recipes
from uavbench.errors import UavbenchError


class _Command(click.Command):
    """Refuses two values for a single-valued option, of which click would keep only the last."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for parameter in self.params:
            if isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_flag):
                default = parameter.to_info_dict()["default"]
                parameter.multiple, parameter.callback = True, _get_single_value
                if default is not None:
                    parameter.default = (default,)


def _get_single_value(context: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(distinct_values := dict.fromkeys(values)) > 1:
        listed = " and ".join(map(str, distinct_values))
        raise click.UsageError(f"{option.opts[0]} takes one value, and was given {listed}. Run the command for each.")
    return values[0] if values else None


class _Commands(click.Group):
    command_class = _Command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UavbenchError as error:
            console.say(f"Error: {error}")
            ctx.exit(error.exit_code)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            where = f"{error.filename}: " if error.filename else ""
            remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Mend that"
            console.say(f"Error: {where}{error.strerror or error}. {remedy} and run it again; finished work is kept.")
            ctx.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(uavbench.__version__)
def main() -> None:
    """From drone RF recordings to leak-free, comparable benchmark tables.

    Files go under $UAVBENCH_HOME (default ./uavbench-data). Start with `uavbench demo`.
    """


def _workers(text: str) -> Callable[[Any], Any]:
    return click.option("--workers", type=click.IntRange(min=1), metavar="N", help=text)


_PATH = click.Path(path_type=Path)
_FILE = click.Path(path_type=Path, dir_okay=False)
_set = click.option("--set", multiple=True, metavar="KEY=VALUE", help="Change a recipe field. Repeatable.")
_PROTOCOL_HELP = "A name, perhaps with a suffix such as @-10dB, or a file."
_protocol = click.option("--protocol", required=True, help=_PROTOCOL_HELP)
_store = click.option("--store", type=_PATH, help="Default: the one prepared store that fits.")
_device = click.option("--device", default="auto", show_default=True, help="cpu, cuda, cuda:N or mps.")
_budget = click.option("--budget", default="paper", show_default=True, help="paper, cpu, smoke or a file.")
_runs_at_once = _workers("Runs at once. Default: one a GPU, or else one.")
_processes = _workers("Processes. Default: one a core.")
_scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster.")


@main.command()
@_processes
@_device
def demo(**options: Any) -> None:
    """Simulate data, train GE-OSR and two simple models, and print the leaderboard."""
    from uavbench.demo import demo

    click.echo(demo(**options), nl=False)


@main.command("check-environment")
@_device
@click.option("--model", multiple=True, help="NAME, file.py:Class or a recipe file. Repeatable. Default: every kind.")
def check_environment(**options: Any) -> None:
    """Print versions and devices, and compare a few steps of each model with the CPU's. A failure gives exit code 1."""
    report = uavbench.check_environment(**options, show=click.echo)
    if report.failed:
        raise UavbenchError(f"These failed: {', '.join(report.failures)}. A bug report needs all of the output above.")


@main.command("list")
@click.argument("kind", type=click.Choice(recipes.KINDS), required=False)
def list_(kind: str | None) -> None:
    """List the built-in recipes, and the datasets and models of installed packages."""
    from importlib import metadata

    for each in [kind] if kind else recipes.KINDS:
        names = recipes.names(each)
        if not kind:
            click.echo(f"{each}:")
        for name in names:
            click.echo(
                f"{'' if kind else '  '}{name:{max(map(len, names))}}  {recipes.load(each, name)['description']}"
            )
        for plug_in in metadata.entry_points(group=f"uavbench.{each}"):
            click.echo(f"{'' if kind else '  '}{plug_in.name}  Installed, from {plug_in.value}")


@main.command()
@click.argument("dataset")
@click.option(
    "--source",
    multiple=True,
    metavar="PATH|URL",
    help="A directory, file or archive. Repeatable. Default: raw/DATASET.",
)
@click.option("--download", is_flag=True, help="Read the dataset from its publisher's address.")
@click.option("--classes", multiple=True, metavar="A,B", help="Read only these, or `paper` for the recipe's list.")
@click.option("--per-class", type=click.IntRange(min=1), metavar="N", help="Read only N recordings of each class.")
@click.option("--out", type=_PATH, help="The store; with several views, their directory. Default: under stores/.")
@click.option("--view", multiple=True, help="resampled, blocks, slices or a file. Repeatable. Default: the dataset's.")
@click.option("--snr", type=float, metavar="DB", help="Store the segments with noise added.")
@click.option("--format", help="Of raw captures: cf32, ci16, ci8 or cu8.")
@click.option("--sample-rate", type=float, metavar="HZ", help="Of captures that state none.")
@click.option("--common-rate", type=float, metavar="HZ", help="Resample captures to this rate.")
@click.option("--labels", type=click.Choice(["files", "annotations"]), help="Where captures' labels come from.")
@click.option("--dry-run", is_flag=True, help="Only count files, segments and disk space.")
@click.option("--skip-damaged", is_flag=True, help="Record damaged files as excluded, and count the store complete.")
@click.option("--prune", is_flag=True, help="Remove recordings that are no longer in the source.")
@_processes
@_scheduler
@_set
def prepare(**options: Any) -> None:
    """Turn DATASET, a name or a recipe file, into a store. Run it again to resume or to add files."""
    sources, views = list(options.pop("source")), list(options.pop("view"))
    outcomes = uavbench.prepare(**options, source=sources or None, view=views or None)
    if options["dry_run"]:
        plans = outcomes if isinstance(outcomes, list) else [outcomes]
        for plan in plans:
            click.echo(f"{plan.out}: {plan.summary()}; {console.size(plan.bytes_needed)} of disk still needed.")
        if any(exclusion.damaged for plan in plans for exclusion in plan.excluded) and not options["skip_damaged"]:
            raise UavbenchError("Some files are damaged. Mend or remove them, or add --skip-damaged.")


@main.command()
@click.argument("store", type=_PATH)
@click.option("--plot", type=_FILE, help="Draw a spectrogram of each class into this image file.")
def inspect(store: Path, plot: Path | None) -> None:
    """Show a store's classes, sessions, distances and sample rate."""
    from uavbench.reports import inspection, tables

    opened = uavbench.open_store(store)
    click.echo(tables.render([inspection.summary(opened)]), nl=False)
    if plot:
        inspection.plot(opened, plot)


@main.command()
@_protocol
@_store
@click.option("--out", type=_FILE, required=True, help="The Parquet file to write.")
@click.option("--arrays", type=_PATH, help="Also write each run's model inputs into this folder.")
@_set
def splits(**options: Any) -> None:
    """Write which segment has which role in each run of a protocol."""
    table = uavbench.splits(**options)
    console.say(f"{options['out']}: {len(table):,} rows in {table['run'].nunique()} runs.")


@main.command()
@_protocol
@_store
@_set
def audit(**options: Any) -> None:
    """Look for leaks between roles and for shortcuts to the class. A leak gives exit code 1."""
    found = uavbench.audit(**options)
    click.echo(console.printable(str(found)))
    if found.failed:
        raise UavbenchError("Training and test have sessions or samples in common.")


@main.command()
@click.option("--protocol", required=True, multiple=True, help=f"{_PROTOCOL_HELP} Repeatable.")
@click.option("--store", type=_PATH, multiple=True, help="Repeatable. Default: the one prepared store that fits.")
@click.option("--model", multiple=True, help="NAME, file.py:Class or a recipe file, perhaps with +SCORER. Repeatable.")
@click.option("--predictions", type=_FILE, help="Score this CSV or Parquet file in place of running a model.")
@click.option("--name", help="The name of the result. Needed with --predictions.")
@click.option("--out", type=_PATH, help="Results go to OUT/MODEL. Default: results/STORE/PROTOCOL/BUDGET.")
@click.option(
    "--num-seeds",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Train each run N times, for finer verdicts.",
)
@_budget
@_device
@click.option("--threads", type=click.IntRange(min=1), metavar="N", help="CPU threads of a run. Default: all.")
@_runs_at_once
@_scheduler
@_set
def evaluate(**options: Any) -> None:
    """Train and test models on a protocol. Run it again to resume."""
    from uavbench.evaluation.evaluate import PartialResults

    try:
        results = uavbench.evaluate(**options | {"store": options["store"] or None})
    except PartialResults as error:
        if error.results:
            click.echo(uavbench.leaderboard(error.results), nl=False)
        raise
    click.echo(uavbench.leaderboard(results), nl=False)
    console.say("Results: " + ", ".join(str(each.path) for each in results))


@main.command()
@click.argument("results", nargs=-1, type=_PATH)
@click.option("--format", type=click.Choice(["markdown", "csv", "latex", "json", "html"]), help="Default: by --out.")
@click.option("--out", type=_PATH, help="A file in place of standard output; for html, the site's folder.")
def leaderboard(**options: Any) -> None:
    """Tabulate the results in these folders; by default, all of them."""
    text = uavbench.leaderboard(**options)
    if options["format"] == "html":
        console.say(f"Open {text}")
    elif not options["out"]:
        click.echo(text, nl=False)


@main.command()
@click.argument("first", type=_PATH, metavar="RESULT")
@click.argument("second", type=_PATH, metavar="RESULT")
def compare(first: Path, second: Path) -> None:
    """Give the paired difference between two results, with its interval."""
    click.echo(uavbench.compare(first, second), nl=False)


@main.command()
@click.argument("results", nargs=-1, type=_PATH)
@click.option("--to", type=_PATH, default="leaderboards", show_default=True, help="The folder of boards.")
def publish(**options: Any) -> None:
    """Put results on their boards. Without any, write every board's table again."""
    console.say("Tables: " + ", ".join(map(str, uavbench.publish(**options))))


@main.command()
@click.argument("path", type=_PATH, default="leaderboards")
@click.option("--sources", is_flag=True, help="Also read every sample of a store's source, and compare the two.")
@click.option("--source", metavar="PATH|URL", help="The same, for a source that has moved.")
@_processes
def verify(**options: Any) -> None:
    """Check a store against its checksums, or recompute every figure of the boards or results under PATH."""
    click.echo(uavbench.verify(**options))


@main.command()
@click.argument("paper")
@click.option("--store", type=_PATH, multiple=True, help="Repeatable. Default: the prepared stores that fit.")
@click.option("--out", type=_PATH, help="The folder for tables and figures. Default: papers/PAPER/BUDGET.")
@_budget
@_device
@_runs_at_once
@_scheduler
@_set
def reproduce(**options: Any) -> None:
    """Make the tables and figures of PAPER: ge-osr, mrs-net, one item such as mrs-net/table4, or a recipe file."""
    uavbench.reproduce(**options, show=click.echo)


_run = click.option("--run", type=int, metavar="N", help="If MODEL is a result's folder: which of its runs.")


@main.command()
@click.option("--store", type=_PATH, required=True)
@click.option("--model", default="burstnet", show_default=True, help="A name or a recipe file.")
@click.option("--out", type=_FILE, required=True, help="The file for the trained model.")
@_budget
@_device
@_set
def train(**options: Any) -> None:
    """Fit a model to all of a store's classes and its background, for `predict` and `export`."""
    uavbench.train(**options)


@main.command()
@click.argument("model", type=_PATH)
@click.argument("captures", nargs=-1, required=True, type=_PATH)
@_run
@click.option("--format", help="Of raw captures: cf32, ci16, ci8 or cu8.")
@click.option("--sample-rate", type=float, metavar="HZ", help="Of captures that state none.")
@click.option("--variables", metavar="NAME[,NAME]", help="In MAT files that hold several signals.")
@click.option("--out", type=_FILE, multiple=True, help="Also write a .csv, .sigmf-meta or picture. Repeatable.")
@_device
def predict(**options: Any) -> None:
    """Print a timeline of idle, class or unknown for new recordings."""
    from uavbench.use.prediction import PartialPredictionsError
    from uavbench.use.timeline import as_text

    try:
        table = uavbench.predict(**options)
    except PartialPredictionsError as error:
        click.echo(as_text(error.table), nl=False)
        raise
    click.echo(as_text(table), nl=False)


@main.command()
@click.argument("model", type=_PATH)
@_run
@click.option("--out", type=_FILE, required=True, help="The ONNX file to write.")
def export(**options: Any) -> None:
    """Write a trained burstnet or ge-osr as ONNX, with its classes and threshold."""
    uavbench.export(**options)
