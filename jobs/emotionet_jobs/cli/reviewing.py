"""The commands by which people check the model."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from emotionet_jobs.cli.options import Format, FormatOption, LakeOption
from emotionet_schemas.errors import UserError

commands = typer.Typer()


@commands.command()
def review(
    codes: Annotated[
        Path,
        typer.Argument(metavar="CODES.csv", help="With face_id, coder, verdict, and any of au01..., facs and emotion."),
    ],
    lake: LakeOption,
) -> None:
    """Accept, reject or recode faces from a spreadsheet."""
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.lake.tallies.keeping import count_reviews
    from emotionet_jobs.review.code_sheets import save_sheet
    from emotionet_jobs.terminal.progress import say

    counts = save_sheet(opened := Lake.open(lake), codes)
    unchanged = counts.pop("unchanged", 0)
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in sorted(counts.items()))
    saved = f"Saved {counts.total():,} review{'s' * (counts.total() != 1)}{f' ({verdicts})' if verdicts else ''}."
    say(saved + (f" The lake had {unchanged:,} already." if unchanged else ""))
    count_reviews(opened)


@commands.command()
def serve(
    lake: LakeOption,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8016,
) -> None:
    """Browse, review and audit the lake in a browser on this machine."""
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.lake.tallies.keeping import count_reviews
    from emotionet_jobs.terminal.progress import say
    from emotionet_jobs.webapp.server import LOOPBACK, listening

    with listening(opened := Lake.open(lake), port) as server:
        gc.freeze()  # or a save would now and then wait for the collector to walk all that has been imported
        say(f"Serving the lake at http://{LOOPBACK}:{server.port}/ until Ctrl-C")
        server.serve_forever()
    count_reviews(opened)


@commands.command()
def audit(
    question: Annotated[str, typer.Argument(metavar="AU_OR_EMOTION", help="Such as 12 or happy.")],
    lake: LakeOption,
    size: Annotated[int, typer.Option(metavar="N", help="Faces from each third of the detections.")] = 30,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Another seed gives another sample.")] = 0,
    sample: Annotated[
        bool, typer.Option("--sample", help="Print the sample as CSV, to be filled in for `emotionet review`.")
    ] = False,
    style: FormatOption = Format.TABLE,
) -> None:
    """Give the precision of an AU or emotion, from coders' answers to a random sample."""
    import pyarrow as pa

    from emotionet_jobs.analysis import terms
    from emotionet_jobs.analysis.abilities import Abilities
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.lake.tallies import shortcuts
    from emotionet_jobs.review.audits import Audit
    from emotionet_jobs.terminal import formats
    from emotionet_jobs.terminal.progress import say

    with shortcuts.connect(opened := Lake.open(lake)) as connection:
        drawn = Audit.draw(opened, Abilities(connection), terms.question(question), size, seed)
    if drawn.taught:
        say(f"Faces left out, as the model was trained on their photos: {drawn.taught:,}")
    if sample:
        rows = [
            {"face_id": face_id, "audit": drawn.question, "coder": None, "verdict": None} for face_id in drawn.sample
        ]
        formats.print_table(pa.Table.from_pylist(rows, pa.schema((name, pa.string()) for name in rows[0])), Format.CSV)
        return
    if not drawn.answers:
        raise UserError(f"nobody has coded this sample of {drawn.title} yet: use `emotionet serve`, or --sample")
    formats.print_table(pa.Table.from_pylist([share._asdict() for share in drawn.shares()]), style)
    for (one, other), faces, agreed, kappa in drawn.agreements():
        beyond_chance = "" if kappa is None else f", kappa {kappa:.2f}"
        say(formats.printable(f"{one} and {other} agree on {agreed:.0%} of {faces:,} faces{beyond_chance}"))
