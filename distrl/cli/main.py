"""The commands. Heavy imports wait until a command needs them."""

import atexit
import os
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import distrl
from distrl.cli import options, views
from distrl.cli.console import print_json, tell, working

_TASK = "A library name, a Gymnasium id, a task YAML file, file.py:Name, or a log."
_PROBE_OUT = "its probe and a report. Default: under ./distrl-runs, if steps are spent."
_POLICY = "A run's folder, or a library name."
_Note = Annotated[
    str | None, Option(metavar="TEXT", help="The entry's note, in place of any other.")
]

app = typer.Typer(
    help="Learn a new control task in few steps, by transfer from a library of solved ones.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


command = partial(app.command, cls=options.Command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"distrl {version('distrl')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@command(epilog="Example: distrl demo --out demo")
def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="For its library and run.")] = None,
    seed: options.Seed = 0,
    json: options.Json = False,
    debug: options.Debug = False,
    address: options.Address = None,
    inline: options.Inline = False,
    gpus: options.Gpus = None,
) -> None:
    """Teach a worn, laden drone to hover from a library, and compare with no transfer."""
    with working(debug) as progress:
        from distrl.cli.demo import run_demo, tell
        from distrl.store.files import check_empty, fresh_folder, local_path

        check_empty(out := local_path(out) if out else fresh_folder("demo"))
        with distrl.Library(
            out / "library", address=address, inline=inline, gpus=gpus, progress=progress
        ) as library:
            run = run_demo(library, out, seed)
    if json:
        return print_json({"runs": [run.summary]})
    tell(library, run)


@command(epilog="Example: distrl add Pendulum-v1 --set g=5 --name light-pendulum")
def add(
    tasks: Annotated[list[str] | None, Argument(metavar="TASK", help=_TASK)] = None,
    standard: Annotated[bool, Option("--standard", help="Add the standard library.")] = False,
    name: Annotated[str | None, Option(help="The name to store it under.")] = None,
    assignments: options.Set = None,
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=LOW:HIGH",
            help="Make a family over this argument, or over `actuators`. Repeatable.",
        ),
    ] = None,
    fix: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Do not vary this parameter of the simulator. Repeatable."),
    ] = None,
    family: Annotated[
        str | None, Option(metavar="NAME", help="Make one family of all the tasks or logs.")
    ] = None,
    policy: Annotated[
        str | None,
        Option(metavar="FILE", help="Distil this policy: file.py:function, or an SB3 model.zip."),
    ] = None,
    vecnormalize: Annotated[
        Path | None, Option(metavar="FILE", help="The model's statistics, if not beside it.")
    ] = None,
    ending: options.Ending = None,
    replace: Annotated[
        bool,
        Option(
            "--replace",
            help="Replace the entry of that name. It keeps its labels, and for the same task its "
            "solution.",
        ),
    ] = False,
    tags: options.Tags = None,
    note: _Note = None,
    samplers: options.Samplers = None,
    settings: options.SettingsFile = None,
    library: options.LibraryDir = None,
    seed: Annotated[
        int | None, Option(help="The same seed gives the same result. Default: 0.")
    ] = None,
    json: options.Json = False,
    debug: options.Debug = False,
    address: options.Address = None,
    inline: options.Inline = False,
    gpus: options.Gpus = None,
) -> None:
    """Solve tasks and store them as sources. For a bare FMU, print a task file to start from."""
    lone = tasks[0] if tasks and len(tasks) == 1 and not standard else ""
    if lone.lower().endswith(".fmu") and not lone.startswith("entry:"):
        return _print_task_file(lone, json, debug)
    show = print_json if json else views.added
    with working(debug, show) as progress:
        opened = distrl.Library(
            library, address=address, inline=inline, gpus=gpus, progress=progress
        )
        rows = opened.add(
            *tasks or [],
            standard=standard,
            name=name,
            set=options.constructor_arguments(assignments),
            vary=options.ranges(vary),
            fix=fix or (),
            family=family,
            policy=policy,
            vecnormalize=vecnormalize,
            ending=ending,
            replace=replace,
            tag=tags or (),
            note=note,
            samplers=samplers,
            settings=settings,
            seed=seed,
        ).to_dict("records")
    show(rows)


def _print_task_file(fmu: str, json: bool, debug: bool) -> None:
    with working(debug):
        from distrl.envs.fmu.template import task_file
        from distrl.store.files import local_path

        text = task_file(local_path(fmu))
    print_json({"task_file": text}) if json else print(text, end="")
    tell("Nothing was added. Save this as a .yaml file, edit it, and add that file.")


@command("list", epilog="Example: distrl list 'cart-*' --tag lab")
def list_sources(
    glob: Annotated[str | None, Argument(help="Show only the names that match this.")] = None,
    tags: Annotated[
        list[str] | None, Option("--tag", help="Show only entries with this tag. Repeatable.")
    ] = None,
    library: options.LibraryDir = None,
    json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """List the library's sources."""
    from distrl.store.shelf import Shelf

    with working(debug):
        shelf = Shelf.at(library)
        rows = shelf.summaries(glob, tags or ())
        has_entries = bool(rows or json or shelf.names())
    if json:
        print_json(rows)
    elif rows:
        views.entries(rows)
    elif has_entries:
        views.say(f"No entry of the library at {shelf.location} matches.")
    else:
        views.say(f"The library at {shelf.location} is empty. `distrl add --standard` fills it.")


@command(epilog="Example: distrl show cart-pole")
def show(
    name: str,
    library: options.LibraryDir = None,
    json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Show one source."""
    from distrl.store.shelf import Shelf

    with working(debug):
        row = Shelf.at(library).details(name)
    (print_json if json else views.details)(row)


@command(epilog="Example: distrl label cart-pole --tag reviewed --untag draft")
def label(
    name: str,
    tags: Annotated[list[str] | None, Option("--tag", help="Add this tag. Repeatable.")] = None,
    untag: Annotated[list[str] | None, Option(help="Drop this tag. Repeatable.")] = None,
    note: _Note = None,
    library: options.LibraryDir = None,
    json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Change a source's tags and note."""
    from distrl.store.labels import Relabelling
    from distrl.store.shelf import Shelf

    with working(debug):
        row = Shelf.at(library).label(name, Relabelling(tags or (), untag or (), note))
    print_json(row) if json else views.entries([row])


@command(epilog="Example: distrl copy cart-pole --to s3://team/library")
def copy(
    names: Annotated[list[str], Argument(metavar="NAME", help="A name, a glob or tag:TAG.")],
    to: Annotated[
        str | None, Option(metavar="LIBRARY", help="A folder or a bucket. Default: this library.")
    ] = None,
    name: Annotated[str | None, Option(help="The name of the copy.")] = None,
    replace: Annotated[bool, Option("--replace", help="Replace entries of those names.")] = False,
    library: options.LibraryDir = None,
    json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Copy sources to another library, with their labels, lineage and hashes."""
    from distrl.store.copying import copy_entries
    from distrl.store.shelf import Shelf

    with working(debug):
        shelf = Shelf.at(library)
        rows = copy_entries(shelf, names, Shelf.at(to) if to else shelf, name, replace)
    (print_json if json else views.entries)(rows)


@command(epilog="Example: distrl serve --library s3://team/library")
def serve(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="With 0, any free one.")] = 8300,
    library: options.LibraryDir = None,
    debug: options.Debug = False,
) -> None:
    """Answer rankings, calibrations and exports over HTTP, to clients that have the token."""
    with working(debug):
        from distrl.service.server import serve

        serve(library, host, port, tell)


@command(epilog="Example: distrl remove cart-pole")
def remove(
    name: str,
    library: options.LibraryDir = None,
    json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Delete a source from the library."""
    from distrl.store.shelf import Shelf

    with working(debug):
        Shelf.at(library).remove(name)
    print_json({"removed": name}) if json else views.say(f"Removed {name}.")


@command(epilog="Example: distrl rank Acrobot-v1 --top 5")
def rank(
    task: Annotated[str | None, Argument(help=_TASK)] = None,
    pairwise: Annotated[
        bool, Option("--all", help="Take each source in turn as the target.")
    ] = False,
    measure: options.Measure = "drbdist",
    probe: Annotated[int, Option(metavar="STEPS", help="Target steps to spend.")] = 500,
    top: Annotated[int | None, Option(metavar="K", help="Show only the best K.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help=f"For the ranking, {_PROBE_OUT}")
    ] = None,
    same_sensors: options.SameSensors = False,
    baseline: options.Baseline = None,
    max_failures: options.MaxFailures = None,
    ending: options.Ending = None,
    source: options.Sources = None,
    exclude: options.Exclude = None,
    assignments: options.Set = None,
    settings: options.SettingsFile = None,
    library: options.LibraryDir = None,
    seed: options.Seed = 0,
    json: options.Json = False,
    debug: options.Debug = False,
    address: options.Address = None,
    inline: options.Inline = False,
    gpus: options.Gpus = None,
) -> None:
    """Probe a target, and rank the library's sources for it."""
    with working(debug) as progress:
        opened = distrl.Library(
            library, address=address, inline=inline, gpus=gpus, progress=progress
        )
        table = opened.rank(
            task,
            measure=measure,
            all=pairwise,
            out=out,
            probe=probe,
            top=top,
            same_sensors=same_sensors,
            baseline=baseline,
            max_failures=max_failures,
            ending=ending,
            source=source or (),
            exclude=exclude or (),
            set=options.constructor_arguments(assignments),
            settings=settings,
            seed=seed,
        )
    if json:
        for warning in table.attrs["warnings"]:
            tell(f"Note: {warning}")
        print_json(table.to_dict("records"))
        return
    if pairwise:
        views.pairwise(table.to_dict("records"))
    else:
        views.ranking(table.to_dict("records"), table.attrs["warnings"])
        views.probe(table.to_dict("records")[0])
    if folder := table.attrs["path"]:
        views.say(f"Report: {Path(folder, 'report.html')}")


@command(epilog="Example: distrl calibrate pendulums rig.csv --out fit")
def calibrate(
    family: Annotated[str, Argument(help="An entry that was made from a simulator.")],
    target: Annotated[str, Argument(help=_TASK)],
    probe: Annotated[
        int, Option(metavar="STEPS", help="Target steps to fit, those of --data included.")
    ] = 500,
    data: options.Data = None,
    same_sensors: options.SameSensors = False,
    simulate: options.Simulate = False,
    baseline: options.Baseline = None,
    max_failures: options.MaxFailures = None,
    ending: options.Ending = None,
    out: Annotated[Path | None, Option(metavar="DIR", help=f"For the result, {_PROBE_OUT}")] = None,
    assignments: options.Set = None,
    settings: options.SettingsFile = None,
    library: options.LibraryDir = None,
    seed: options.Seed = 0,
    json: options.Json = False,
    debug: options.Debug = False,
    address: options.Address = None,
    inline: options.Inline = False,
    gpus: options.Gpus = None,
) -> None:
    """Find the parameters at which a family's simulator behaves as the target does."""
    with working(debug) as progress:
        opened = distrl.Library(
            library, address=address, inline=inline, gpus=gpus, progress=progress
        )
        result = opened.calibrate(
            family,
            target,
            probe=probe,
            data=data,
            same_sensors=same_sensors,
            simulate=simulate,
            baseline=baseline,
            max_failures=max_failures,
            ending=ending,
            set=options.constructor_arguments(assignments),
            settings=settings,
            out=out,
            seed=seed,
        )
    (print_json if json else views.calibration)(result)
    if out and not json:
        views.say(f"Report: {out.expanduser() / 'report.html'}")


@command(epilog="Example: distrl transfer Acrobot-v1 --budget 3000 --compare --out run")
def transfer(
    tasks: Annotated[list[str], Argument(metavar="TASK", help=_TASK)],
    budget: Annotated[
        int, Option(metavar="STEPS", help="The most target steps that a run may spend.")
    ] = 3000,
    measure: options.Measure = "drbdist",
    mapping: options.Mapping = "ftrrbm",
    learner: options.Learner = "auto",
    same_sensors: options.SameSensors = False,
    simulate: options.Simulate = False,
    data: options.Data = None,
    memory: Annotated[
        str | None,
        Option(
            metavar="N|auto",
            help="Let the policy see the last N steps.",
            rich_help_panel=options.PLANT,
        ),
    ] = None,
    baseline: options.Baseline = None,
    max_failures: options.MaxFailures = None,
    ending: options.Ending = None,
    max_action_change: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="The most that a control may move in one step, as a share of its range.",
            rich_help_panel=options.PLANT,
        ),
    ] = None,
    no_transfer: Annotated[bool, Option("--no-transfer", help="Use no source.")] = False,
    compare: Annotated[
        bool, Option("--compare", help="Also run without transfer. Its steps are extra.")
    ] = False,
    seeds: Annotated[
        int, Option(metavar="N", help="How many runs for each target, from --seed up.")
    ] = 1,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: under ./distrl-runs.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    extend: Annotated[
        int | None, Option(metavar="STEPS", help="Give the finished run in --out more steps.")
    ] = None,
    tensorboard: Annotated[
        Path | None, Option(metavar="DIR", help="Write each round's figures for TensorBoard.")
    ] = None,
    add_as: Annotated[
        str | None, Option(metavar="NAME", help="Store the solved target as a source.")
    ] = None,
    tags: options.Tags = None,
    note: options.Note = "",
    source: options.Sources = None,
    exclude: options.Exclude = None,
    assignments: options.Set = None,
    settings: options.SettingsFile = None,
    library: options.LibraryDir = None,
    seed: options.Seed = 0,
    json: options.Json = False,
    debug: options.Debug = False,
    address: options.Address = None,
    inline: options.Inline = False,
    gpus: options.Gpus = None,
) -> None:
    """Learn a policy for each target, within a budget of target steps."""

    def show(runs: list["distrl.Run"]) -> None:
        summaries = [run.summary for run in runs]
        print_json({"runs": summaries}) if json else views.runs(summaries)

    with working(debug, show) as progress:
        opened = distrl.Library(
            library, address=address, inline=inline, gpus=gpus, progress=progress
        )
        runs = opened.transfer_many(
            tasks,
            budget=budget,
            seeds=seeds,
            seed=seed,
            measure=measure,
            mapping=mapping,
            learner=learner,
            same_sensors=same_sensors,
            simulate=simulate,
            no_transfer=no_transfer,
            compare=compare,
            source=source or (),
            exclude=exclude or (),
            set=options.constructor_arguments(assignments),
            settings=settings,
            out=out,
            data=data,
            memory=int(memory) if memory and memory.isdecimal() else memory,
            baseline=baseline,
            max_failures=max_failures,
            max_action_change=max_action_change,
            ending=ending,
            resume=resume,
            extend=extend,
            tensorboard=tensorboard,
            add_as=add_as,
            tag=tags or (),
            note=note,
        )
    show(runs)


@command("runs", epilog="Example: distrl runs distrl-runs experiments")
def list_runs(
    folders: Annotated[
        list[Path] | None,
        Argument(metavar="DIR", help="A run, or a folder above some. Default: ./distrl-runs."),
    ] = None,
    json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """List the runs in and below some folders, the oldest first."""
    from distrl.operations import listing

    with working(debug):
        rows = listing.list_runs(folders or ())
    for row in rows:
        if row["error"]:
            tell(f"Note: {row['error']}")
    (print_json if json else views.run_table)(rows)


@command(epilog="Example: distrl evaluate run --baseline pi.py:PI --track speed=goal")
def evaluate(
    run: Annotated[Path, Argument(help=_POLICY)],
    episodes: Annotated[int, Option(metavar="N", help="Fresh episodes to play.")] = 20,
    task: Annotated[str | None, Option(help="Play this task, not the run's own.")] = None,
    as_target: Annotated[
        bool,
        Option(
            "--as-target",
            help="That task is the plant behind the run's log, so its episodes decide the verdict.",
        ),
    ] = False,
    assignments: options.Set = None,
    track: Annotated[
        list[str] | None,
        Option(
            metavar="SENSOR=SET_POINT",
            help="Measure how a sensor follows a number, or another sensor. Repeatable.",
        ),
    ] = None,
    ending: options.Ending = None,
    baseline: options.Baseline = None,
    library: options.LibraryDir = None,
    seed: options.Seed = 0,
    json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Play a policy on fresh episodes, beside a baseline, and add them to its run's report."""
    with working(debug) as progress:
        result = distrl.Library(library, progress=progress).evaluate(
            run,
            episodes=episodes,
            seed=seed,
            task=task,
            as_target=as_target,
            set=options.constructor_arguments(assignments),
            ending=ending,
            baseline=baseline,
            track=track,
        )
    (print_json if json else views.evaluation)(result)


@command(epilog="Example: distrl report run")
def report(
    run: Annotated[
        Path, Argument(help="The folder of a run, or of a saved ranking or calibration.")
    ],
    json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Rebuild a run's HTML report from what it stored."""
    with working(debug):
        page = distrl.Library().report(run)
    print_json({"report": str(page)}) if json else views.say(f"Report: {page}")


@command(epilog="Example: distrl export run policy.py")
def export(
    run: Annotated[Path, Argument(help=_POLICY)],
    file: Annotated[
        Path,
        Argument(
            help="The policy as NAME.py, NAME.c or NAME.onnx; a run's samples as NAME.parquet, or "
            "as NAME for Minari."
        ),
    ],
    library: options.LibraryDir = None,
    json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Write a policy that runs without distrl, or a run's real and transferred samples."""
    with working(debug):
        distrl.Library(library).export(run, file)
    print_json({"exported": str(file)}) if json else views.say(f"Wrote {file}")


def main() -> None:
    # So that `module:Name` finds a module in the working folder, as it does under `python -m`.
    sys.path.append(str(Path.cwd()))
    # A stopped command can leave a thread in native code, which would abort Python's own exit. This
    # is registered first, so that it runs after every other clean-up.
    atexit.register((leaving := ExitStack()).close)
    try:
        app(prog_name="distrl")
    except SystemExit as stop:
        if stop.code and isinstance(stop.code, int):
            leaving.callback(_leave_at_once, stop.code)
        raise


def _leave_at_once(status: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
