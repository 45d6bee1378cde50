"""Options that several commands share. Like every module here it imports nothing heavy, so `--help` is quick."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class Detector(StrEnum):
    BLAZEFACE = "blazeface"
    VIOLA_JONES = "viola-jones"


LakeOption = Annotated[str, typer.Option("--lake", metavar="DIR", help="The lake: a folder, or s3:// or hdfs://.")]
MasterOption = Annotated[
    str | None, typer.Option("--master", metavar="URL", help="The Spark master. All local cores by default.")
]
FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the rows.")]
DetectorOption = Annotated[
    Detector, typer.Option("--detector", case_sensitive=False, help="viola-jones is the paper's plain scan.")
]
ContactOption = Annotated[
    str | None,
    typer.Option("--contact", metavar="EMAIL", envvar="EMOTIONET_CONTACT", help="Tells sites who is crawling."),
]
PrivateHostsOption = Annotated[
    bool, typer.Option("--allow-private-hosts", help="Download from loopback and private addresses too.")
]
SettingsOption = Annotated[
    Path | None,
    typer.Option("--settings", metavar="FILE", help="A TOML file of budgets and limits; see docs/crawling.md."),
]
ModelOption = Annotated[
    Path | None, typer.Option("--model", metavar="MODEL", help="A file from `emotionet train`, not the shipped one.")
]
FpsOption = Annotated[
    float | None, typer.Option("--fps", metavar="N", help="Code only this many frames a second of video; 0 is all.")
]
BaselineOption = Annotated[
    str | None,
    typer.Option(
        "--baseline", metavar="REST", help="The face at rest in video: seconds such as 0-5, a photo, track or none."
    ),
]
StudyOption = Annotated[
    Path | None,
    typer.Option(
        "--study", metavar="CSV", exists=True, dir_okay=False, help="The files' participants, if not in study.csv."
    ),
]


Command = Callable[..., Any]


def option_group(name: str, build: Callable[..., object]) -> Callable[[Command], Command]:
    """Return a decorator that gives a command the options of `build` in place of its parameter `name`.

    That parameter then receives what `build` makes of them.
    """
    options = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> Any:
            built = build(**{option: given.pop(option) for option in options})
            return command(**given, **{name: built})

        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for own in inspect.signature(command).parameters.values()
            for parameter in (options.values() if own.name == name else [own])
        ]
        # Typer reads a command's options from these two.
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
