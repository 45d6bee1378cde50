"""The commands by which people check the model."""

from pathlib import Path
from typing import Annotated

import typer

from emotionet_jobs.cli.options import LakeOption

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
    from emotionet_jobs.review.code_sheets import save_sheet
    from emotionet_jobs.terminal.progress import say

    counts = save_sheet(Lake.open(lake), codes)
    unchanged = counts.pop("unchanged", 0)
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in sorted(counts.items()))
    saved = f"Saved {counts.total():,} review{'s' * (counts.total() != 1)}{f' ({verdicts})' if verdicts else ''}."
    say(saved + (f" The lake had {unchanged:,} already." if unchanged else ""))
