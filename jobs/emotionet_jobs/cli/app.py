"""The commands, gathered into one application."""

from typing import Annotated

import typer

from emotionet_jobs.cli import crawling, exporting, reading, reviewing, training, upkeep, writing

app = typer.Typer(
    help="Build and query a database of facial expressions.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120},
)
for _module in (writing, upkeep, crawling, reading, exporting, reviewing, training):
    app.add_typer(_module.commands)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"emotionet {version('emotionet')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Holds the options that stand before a command."""
