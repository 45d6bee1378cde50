"""The commands, gathered into one application."""

import typer

from emotionet_jobs.cli import crawling, reading, training, writing

app = typer.Typer(
    help="Build and query a database of facial expressions.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120},
)
for _module in (writing, crawling, reading, training):
    app.add_typer(_module.commands)
