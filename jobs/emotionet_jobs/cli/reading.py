"""The commands that read a lake, and `inspect`, which needs none."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from emotionet_jobs.cli.filters import with_filters
from emotionet_jobs.cli.options import (
    BaselineOption,
    Detector,
    DetectorOption,
    Format,
    FormatOption,
    FpsOption,
    LakeOption,
    MasterOption,
    ModelOption,
    StudyOption,
)
from emotionet_schemas.errors import UserError

if TYPE_CHECKING:
    from emotionet_jobs.analysis.query import Query

commands = typer.Typer()

TABLE_ROWS, GALLERY_FACES, MOST_GALLERY_FACES = 20, 60, 5000


class Rows(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    OPENFACE = "openface"


def _writable(path: Path | None) -> Path | None:
    if path and not path.parent.is_dir():
        raise UserError(f"cannot write {path}: there is no folder {path.parent}")
    return path


def _file_option(metavar: str, words: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=metavar, dir_okay=False, callback=_writable, help=words)
    return option


@commands.command()
@with_filters
def query(
    lake: LakeOption,
    wanted: "Query",
    style: FormatOption = Format.TABLE,
    gallery: Annotated[Path | None, _file_option("OUT.html", "Also write the faces to one page.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help=f"By default {TABLE_ROWS} in a table, {GALLERY_FACES} in a gallery, else all."
        ),
    ] = None,
) -> None:
    """Find faces by emotion, AU, intensity or concept, best first."""
    from emotionet_jobs.analysis.query import matching
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.terminal import formats
    from emotionet_jobs.terminal.progress import say

    if gallery and limit and limit > MOST_GALLERY_FACES:
        raise UserError(f"a gallery holds at most {MOST_GALLERY_FACES:,} faces; `emotionet export` writes any number")
    opened = Lake.open(lake)
    with matching(opened, wanted) as matches:
        if gallery:
            from emotionet_jobs.analysis.html.gallery import write_gallery

            write_gallery(gallery, opened, matches, limit or GALLERY_FACES)
        if style == Format.TABLE:
            best = matches.summary(limit or TABLE_ROWS)
            count = f"{matches.count:,} {'face matches' if matches.count == 1 else 'faces match'}: {matches.title}."
            shown = f" Showing the first {best.num_rows:,}." if best.num_rows < matches.count else ""
            if matches.count:
                formats.print_table(best, style)
            formats.print_text([formats.printable(count + shown), "\n"])
        else:
            rows = matches.rows(limit=limit)
            formats.print_rows(rows.schema, rows, style)
    if gallery:
        say(f"Wrote {gallery}")


@commands.command()
def sql(
    statement: Annotated[str, typer.Argument(metavar="SQL", help="A SELECT over `expressions` or `outcomes`.")],
    lake: LakeOption,
    style: FormatOption = Format.TABLE,
    master: MasterOption = None,
) -> None:
    """Answer a query in Spark SQL."""
    from emotionet_jobs.analysis.spark_sql import print_answer
    from emotionet_jobs.cluster import session
    from emotionet_jobs.lake.commits import Lake

    opened = Lake.open(lake)
    print_answer(session.start(master, heavy_sql=True), opened, statement, style)


@commands.command()
def views(lake: LakeOption) -> None:
    """Print the SQL that gives any DuckDB the lake's views."""
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.lake.duckdb_views import statements
    from emotionet_jobs.terminal import formats

    formats.print_text(f"{statement};\n" for statement in statements(Lake.open(lake)))


@commands.command()
def status(
    lake: LakeOption,
    style: FormatOption = Format.TABLE,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Crawls, reasons and hosts in a table.")] = 10,
) -> None:
    """Count where the URLs went, by stage, crawl, reason and host."""
    from emotionet_jobs.analysis.status import print_status
    from emotionet_jobs.lake.commits import Lake

    print_status(Lake.open(lake), style, limit)


@commands.command()
def report(
    lake: LakeOption, out: Annotated[Path, _file_option("OUT.html", "The page to write.")] = Path("report.html")
) -> None:
    """Write a page of the lake's funnel, AUs, emotions and concepts."""
    from emotionet_jobs.analysis.html.report import write_report
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.terminal.progress import say

    write_report(out, Lake.open(lake))
    say(f"Wrote {out}")


@commands.command()
def inspect(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", exists=True, help="Photos, videos or folders.")],
    style: Annotated[Rows, typer.Option("--format", case_sensitive=False, help="How to give the rows.")] = Rows.TABLE,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For --format openface: a CSV a video.")] = None,
    episodes: Annotated[Path | None, _file_option("OUT.csv", "Write each AU's onset, apex and offset.")] = None,
    picture: Annotated[Path | None, _file_option("OUT.png", "Draw the photos' faces with landmarks and AUs.")] = None,
    timeline: Annotated[Path | None, _file_option("OUT.png", "Plot the video's AUs over time.")] = None,
    overlay: Annotated[Path | None, _file_option("OUT.mp4", "Write the video with its AUs drawn on it.")] = None,
    fps: FpsOption = None,
    baseline: BaselineOption = None,
    study: StudyOption = None,
    emotions: Annotated[bool, typer.Option("--emotions/--no-emotions", help="--no-emotions gives AUs only.")] = True,
    model: ModelOption = None,
    detector: DetectorOption = Detector.BLAZEFACE,
) -> None:
    """Code the faces of photos and videos, with no Spark and no lake."""
    from emotionet_jobs.analysis.inspection import Outputs, inspect_files
    from emotionet_udf.photos import Coder
    from emotionet_udf.recognition.model import Model
    from emotionet_udf.video.blocks import checked_fps

    outputs = Outputs(style, out, episodes, picture, timeline, overlay)
    inspect_files(files, Coder(Model.load(model), emotions, detector.value), outputs, checked_fps(fps), baseline, study)
