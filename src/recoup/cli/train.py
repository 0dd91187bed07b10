"""`recoup train policy`, `value` and `strength`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from recoup.cli import options
from recoup.cli.rollout import BestOfOption, SceneSeedOption, TaskArgument, WorkersOption
from recoup.model.errors import UsageError

if TYPE_CHECKING:
    from recoup.model.settings import Settings

S = TypeVar("S", bound="Settings")

train_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)

ReleasesArgument = Annotated[
    list[str], typer.Argument(metavar="RELEASE...", help="Their training splits are learnt from.")
]
OutOption = Annotated[Path, typer.Option("--out", metavar="FILE", help="A .safetensors file.")]
StateOption = Annotated[
    list[str] | None,
    typer.Option("--state", metavar="STREAM", help="Default: every state stream. Repeatable."),
]
ActionOption = Annotated[
    str | None, typer.Option("--action", metavar="STREAM", help="Default: the executed action.")
]
UpdatesOption = Annotated[
    int | None, typer.Option("--updates", metavar="N", help="Steps of the optimiser.")
]
SeedOption = Annotated[int, typer.Option("--seed", metavar="N", help="Fixes every random draw.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as width=128. Repeatable."),
]
DeviceOption = Annotated[str, typer.Option("--device", metavar="NAME", help="cpu, cuda or auto.")]


def register(app: typer.Typer) -> None:
    """Add the command and its subcommands."""
    app.add_typer(train_app, name="train", help="Train a model from releases.")


@train_app.command()
def policy(
    releases: ReleasesArgument,
    out: OutOption = Path("policy.safetensors"),
    sampler: Annotated[str, typer.Option(metavar="KIND", help="diffusion or flow.")] = "diffusion",
    state: StateOption = None,
    action: ActionOption = None,
    updates: UpdatesOption = None,
    seed: SeedOption = 0,
    others: SetOption = None,
    device: DeviceOption = "cpu",
    store: options.StoreOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Train a diffusion or flow-matching policy to imitate a release."""
    from recoup.learn.experience import load_experience
    from recoup.learn.files import check_destination
    from recoup.learn.policy import PolicySettings, train_policy
    from recoup.report.training import print_policy

    settings = settings_from(PolicySettings, others, sampler=sampler, updates=updates, seed=seed)
    check_destination(out)
    data = load_experience(releases, store=store, state=state or (), action=action)
    with options.progress_bar("Training") as progress:
        model = train_policy(data, settings, device=device, progress=progress)
    path = model.save(out)
    if as_json:
        options.print_json({"path": str(path), **model.as_json()})
    else:
        print_policy(model.card, path)


@train_app.command()
def value(
    releases: ReleasesArgument,
    out: OutOption = Path("value.safetensors"),
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="State columns not to judge by. Repeatable."),
    ] = None,
    state: StateOption = None,
    action: ActionOption = None,
    updates: UpdatesOption = None,
    seed: SeedOption = 0,
    others: SetOption = None,
    device: DeviceOption = "cpu",
    store: options.StoreOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Train the value model that steers a policy, from successes and failures."""
    from recoup.learn.experience import load_experience
    from recoup.learn.files import check_destination
    from recoup.learn.value import ValueSettings
    from recoup.learn.value_training import train_value
    from recoup.report.training import print_value

    patterns = None if ignore is None else [pattern for pattern in ignore if pattern]
    settings = settings_from(ValueSettings, others, ignore=patterns, updates=updates, seed=seed)
    check_destination(out)
    data = load_experience(releases, store=store, state=state or (), action=action)
    with options.progress_bar("Training") as progress:
        model = train_value(data, settings, device=device, progress=progress)
    path = model.save(out)
    if as_json:
        options.print_json({"path": str(path), **model.as_json()})
    else:
        print_value(model.card, path)


@train_app.command()
def strength(
    task: TaskArgument,
    policy: Annotated[Path, typer.Option(metavar="FILE", help="The policy to steer.")],
    value: Annotated[Path, typer.Option(metavar="FILE", help="The choice is written into it.")],
    strengths: Annotated[
        list[float] | None,
        typer.Option("--try", metavar="X", help="Beside 0. Default: 0.05, 0.1, 0.2. Repeatable."),
    ] = None,
    best_of: BestOfOption = None,
    episodes: Annotated[int, typer.Option(metavar="N", min=1, help="For each strength.")] = 40,
    seed: SceneSeedOption = 0,
    workers: WorkersOption = 1,
    as_json: options.JsonOption = False,
) -> None:
    """Choose how hard a value model steers a policy, on validation scenes."""
    from recoup.learn.files import check_destination
    from recoup.learn.policy import ChunkPolicy
    from recoup.learn.strength import STRENGTHS, choose_strength
    from recoup.learn.value import ValueModel
    from recoup.report.training import print_strength
    from recoup.runtime.executor import LocalExecutor
    from recoup.sim.tasks import scenes

    model = ValueModel.load(value)
    check_destination(value)
    chosen = choose_strength(
        task,
        ChunkPolicy.load(policy),
        model,
        scenes("validation", episodes, seed=seed),
        strengths=strengths or STRENGTHS,
        best_of=best_of,
        executor=LocalExecutor(workers),
    )
    path = model.save(value)
    if as_json:
        options.print_json({"path": str(path), **chosen.model_dump(mode="json")})
    else:
        print_strength(chosen, path)


def settings_from(kind: type[S], pairs: list[str] | None, **named: Any) -> S:
    """Settings from the options that were given, and from `--set` pairs."""
    from recoup.model.settings import parse_settings

    given = {key: value for key, value in named.items() if value is not None}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not equals:
            raise UsageError(f"--set {pair} has no value.", "Write KEY=VALUE, such as width=128.")
        given[key.strip()] = text.strip()
    return parse_settings(kind, given, "The settings", UsageError)
