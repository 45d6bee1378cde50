"""The command `export`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emotionet_jobs.cli.filters import with_filters
from emotionet_jobs.cli.options import LakeOption, option_group

if TYPE_CHECKING:
    from emotionet_jobs.analysis.export.subset import Subset
    from emotionet_jobs.analysis.query import Query

commands = typer.Typer()


class Export(StrEnum):
    CROPS = "crops"
    MANIFEST = "manifest"
    OPENFACE = "openface"
    STIMULI = "stimuli"
    HUGGINGFACE = "huggingface"
    WEBDATASET = "webdataset"


def _subset(
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="A condition on `expressions`, such as 'au12 > au06'.")
    ] = None,
    sql: Annotated[str | None, typer.Option("--sql", metavar="SQL", help="A SELECT that gives face_id.")] = None,
    one_per_photo: Annotated[bool, typer.Option("--one-per-photo", help="Only each photo's best face.")] = False,
    per_category: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the best N faces of each category.")
    ] = None,
    category: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="emotion by default; or basic_emotion, au12, condition...")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the best N faces.")] = None,
) -> "Subset":
    given: dict[str, Any] = dict(locals())
    from emotionet_jobs.analysis.export.subset import Subset

    return Subset(**given)


@commands.command()
@with_filters
@option_group("subset", _subset)
def export(
    lake: LakeOption,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    wanted: "Query",
    subset: "Subset",
    kind: Annotated[
        Export, typer.Option("--as", case_sensitive=False, help="The layout; see docs/publishing.md.")
    ] = Export.CROPS,
    test_share: Annotated[float, typer.Option(metavar="SHARE", help="Of images, in the test split.")] = 0.2,
    seed: Annotated[int, typer.Option(metavar="N", help="Another seed gives another split.")] = 0,
) -> None:
    """Write the matching faces as a data set, with a train/test split and a datasheet."""
    from emotionet_jobs.analysis.export import exporter
    from emotionet_jobs.lake.commits import Lake

    exporter.export(out, Lake.open(lake), wanted, subset, kind.value, exporter.Split(test_share, seed))
