"""The options that choose faces, which `query` and `export` share."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from emotionet_jobs.cli.options import option_group

if TYPE_CHECKING:
    from emotionet_jobs.analysis.query import Query

Many = list[str] | None


def _many(flags: str, metavar: str, words: str) -> Any:
    return typer.Option(*flags.split(), metavar=metavar, help=words)


def _degrees(words: str) -> Any:
    return typer.Option(metavar="DEGREES", help=words)


def _query(
    emotions: Annotated[
        Many, _many("--emotion", "NAME", "Such as happy or 'happily surprised'. Repeat for any.")
    ] = None,
    basic_emotions: Annotated[
        Many,
        _many("--basic-emotion", "NAME", "Neutral or one of the six, whether alone or the main half of a compound."),
    ] = None,
    prototypes: Annotated[Many, _many("--prototype", "NAME", "The row of Table 1 that the AUs alone support.")] = None,
    aus: Annotated[
        Many, _many("--au", "AU", "12: present. 1:C: at C. 1:C+: at least C. 4:0: absent. Repeat for all.")
    ] = None,
    concepts: Annotated[
        Many, _many("--concept", "WORD", "A concept with its hyponyms, or a keyword. Repeat for any.")
    ] = None,
    crawls: Annotated[Many, _many("--crawl", "NAME", "The crawl that added the image, as `status` names it.")] = None,
    licences: Annotated[
        Many, _many("--licence --license", "NAME", "Such as CC0, or cc-by for every version of CC BY.")
    ] = None,
    hidden: Annotated[
        Many, _many("--hidden", "PART", "none for whole faces, or brows, eyes, nose, mouth or chin. Repeat for any.")
    ] = None,
    max_yaw: Annotated[float | None, _degrees("The most that the head may be turned.")] = None,
    max_pitch: Annotated[float | None, _degrees("The most that the head may be raised or lowered.")] = None,
    max_roll: Annotated[float | None, _degrees("The most that the head may be tilted.")] = None,
    min_size: Annotated[
        int | None, typer.Option(min=0, max=10**6, metavar="PIXELS", help="The face's least side.")
    ] = None,
    top_third: Annotated[
        bool, typer.Option("--top-third", help="Keep the likeliest third of each AU or emotion.")
    ] = False,
    reviewed: Annotated[bool, typer.Option("--reviewed", help="Only faces that a person has checked.")] = False,
) -> "Query":
    given: dict[str, Any] = {name: value for name, value in locals().items() if value is not None}
    from emotionet_jobs.analysis.query import Query

    return Query(**given)


with_filters = option_group("wanted", _query)
