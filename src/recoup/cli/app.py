"""Assembles the commands, and turns errors into one line and exit status 2."""

import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from recoup.model.errors import RecoupError

# Each module has `register(app)`, and imports the library inside its commands so that help is fast.
_COMMAND_MODULES = (
    "check",
    "clean",
    "store",
    "amend",
    "label",
    "review",
    "retention",
    "release",
    "pooling",
    "campaign",
    "simulate",
    "train",
    "rollout",
    "predict",
    "regress",
    "prove",
    "serve",
)


def _print_version(asked: bool) -> None:
    if asked:
        import recoup

        typer.echo(f"recoup {recoup.__version__}")
        raise typer.Exit


def build_app() -> typer.Typer:
    """The `recoup` command with all of its subcommands."""
    app = typer.Typer(
        name="recoup",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )

    @app.callback()
    def recoup(
        version: Annotated[
            bool,
            typer.Option(
                "--version", help="Print the version.", callback=_print_version, is_eager=True
            ),
        ] = False,
    ) -> None:
        """Check robot recordings, keep every attempt, and put the failures to use.

        Start with `recoup demo`, then `recoup check PATH`.
        """

    for name in _COMMAND_MODULES:
        importlib.import_module(f"recoup.cli.{name}").register(app)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. It always ends in `SystemExit`."""
    # At Python's 700, the cycle collector spends a tenth of a large job rescanning its results.
    gc.set_threshold(50_000)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="replace")
    try:
        build_app()(args=arguments, prog_name="recoup")
    except RecoupError as error:
        _could_not_run(str(error))
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _could_not_run(
            f"{where}{error.strerror or error}. Check the path, its permissions and the free space."
        )
    except Exception as error:
        if os.environ.get("RECOUP_DEBUG"):
            raise
        _could_not_run(
            f"Unexpected {type(error).__name__}: {error}. This is a fault in recoup; "
            "run again with RECOUP_DEBUG=1 for a traceback to report."
        )


def _could_not_run(message: str) -> NoReturn:
    from recoup.report.text import printable

    print("Error:", "\n".join(map(printable, message.splitlines())), file=sys.stderr)
    raise SystemExit(2)
