"""The options that choose faces, which `query` and `export` share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer


def _many(flags: str, metavar: str, words: str) -> Any:
    return Annotated[list[str] | None, typer.Option(*flags.split(), metavar=metavar, help=words)], None


def _degrees(words: str) -> Any:
    return Annotated[float | None, typer.Option(metavar="DEGREES", help=words)], None


# By the names of the fields of `query.Query`, each with its annotation and default.
_FILTERS = {
    "emotions": _many("--emotion", "NAME", "Such as happy or 'happily surprised'. Repeat for any of several."),
    "aus": _many("--au", "AU", "12: present. 1:C: at intensity C. 1:C+: at least C. 4:0: absent. Repeat for all."),
    "concepts": _many("--concept", "WORD", "A concept with its hyponyms, or a keyword. Repeat for any of several."),
    "crawls": _many("--crawl", "NAME", "The crawl that added the image, as `status` names it."),
    "licences": _many("--licence --license", "NAME", "Such as CC0, or cc-by for every version of CC BY."),
    "max_yaw": _degrees("The most that the head may be turned."),
    "max_pitch": _degrees("The most that the head may be raised or lowered."),
    "max_roll": _degrees("The most that the head may be tilted."),
    "min_size": (
        Annotated[int | None, typer.Option(min=0, max=10**6, metavar="PIXELS", help="The face's least side.")],
        None,
    ),
    "top_third": (
        Annotated[bool, typer.Option("--top-third", help="Keep the likeliest third of each AU's detections.")],
        False,
    ),
}


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the filter options in place of its parameter `wanted`, which gets them as a `Query`."""

    @functools.wraps(command)
    def filtered(**options: Any) -> None:
        from emotionet_jobs.analysis.query import Query

        given = {name: value for name in _FILTERS if (value := options.pop(name)) is not None}
        command(wanted=Query(**given), **options)

    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        own = {parameter.name: (parameter.annotation, parameter.default)}
        for name, (annotation, default) in (_FILTERS if parameter.name == "wanted" else own).items():
            parameters.append(inspect.Parameter(name, parameter.KEYWORD_ONLY, default=default, annotation=annotation))
    # Typer reads a command's options from these two.
    vars(filtered)["__signature__"] = inspect.Signature(parameters)
    filtered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return filtered
