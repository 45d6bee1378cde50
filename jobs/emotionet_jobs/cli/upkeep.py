"""The commands that look after a lake: `forget` and `check`."""

from typing import TYPE_CHECKING, Annotated

import typer

from emotionet_jobs.cli.options import ContactOption, LakeOption, MasterOption, PrivateHostsOption, SettingsOption
from emotionet_schemas.errors import UserError

if TYPE_CHECKING:
    from emotionet_jobs.lake.upkeep.integrity import Findings

commands = typer.Typer()

_MOST_FAULTS = 50


@commands.command()
def forget(
    lake: LakeOption,
    url: Annotated[list[str] | None, typer.Option(help="A URL, or the path of a local file.")] = None,
    domain: Annotated[list[str] | None, typer.Option(help="A domain, with its subdomains.")] = None,
    image: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="An image's id, or a face's: the whole photo goes.")
    ] = None,
    in_advance: Annotated[
        bool, typer.Option("--in-advance", help="It is no error if the lake does not hold what you name.")
    ] = False,
    master: MasterOption = None,
) -> None:
    """Remove images with their copies, bytes, crops and rows, and keep them out of later crawls."""
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.lake.upkeep import tombstones
    from emotionet_jobs.stages.forget import forget
    from emotionet_jobs.terminal.progress import say

    wanted = tombstones.targets(url or [], domain or [], image or [])
    gone = forget(Lake.open(lake), wanted, master)
    if gone.urls or gone.images:
        kinds = [f"{_count(gone.images, 'photo')} with {_count(gone.faces, 'face')}"] * bool(gone.images)
        what = " and ".join(kinds + [_count(gone.videos, "video")] * bool(gone.videos))
        say(f"Forgot {what and f'{what}, from '}{_count(gone.urls, 'file or URL', 'files and URLs')}, copies included.")
    elif len(gone.unmatched) < len(set(wanted)):
        say("Nothing was left to forget: what matched had been forgotten before.")
    for target, hints in gone.unmatched.items():
        meant = f" Did you mean {' or '.join(hints)}?" if hints else ""
        say(f"The lake holds nothing for --{target.kind} {target.given}, which is now barred from later crawls.{meant}")
    if gone.unmatched and not in_advance:
        raise UserError(f"{_count(len(gone.unmatched), 'target')} matched nothing. To bar one only, add --in-advance")


@commands.command()
def check(
    lake: LakeOption,
    repair: Annotated[
        bool, typer.Option("--repair", help="Rebuild or fetch again what is damaged, and list what is lost.")
    ] = False,
    contact: ContactOption = None,
    allow_private_hosts: PrivateHostsOption = False,
    settings: SettingsOption = None,
    master: MasterOption = None,
) -> None:
    """Verify a lake's commits, pointers and checksums."""
    from emotionet_jobs.lake.commits import REPAIR_HINT, Lake
    from emotionet_jobs.lake.upkeep import integrity
    from emotionet_jobs.terminal.progress import say

    opened, lost = Lake.open(lake), []
    found = integrity.examine_beside_runs(opened)
    _say_faults("Damaged", found)
    if found.faults and repair:
        from emotionet_crawler.settings import WebSettings
        from emotionet_jobs.stages.repair import repair as mend

        web = WebSettings.load(settings, contact=contact, allow_private_hosts=allow_private_hosts or None)
        lost = mend(opened, web, master)
        found = integrity.examine_beside_runs(opened)
        for loss in lost:
            say(f"Lost: {loss}")
        _say_faults("Still damaged", found)
    elif repair:
        from emotionet_jobs.stages.repair import reindex

        reindex(opened, master)
    if found.faults:
        ways = "Run the files or the model again and repeat the repair, or `forget` the images that are lost."
        raise UserError(f"the lake at {opened.location} is damaged. {ways if repair else REPAIR_HINT}")
    deleted = f" No longer stored: {_count(found.deleted, 'original')}." if found.deleted else ""
    state = "sound again" if lost else "whole"
    say(f"The lake is {state}. Verified {found.members:,} originals, crops and thumbnails.{deleted}")
    if found.waiting:
        say(f"A crawl's journal holds {_count(found.waiting, 'more download')}, which it or the next run commits.")


def _say_faults(word: str, found: "Findings") -> None:
    from emotionet_jobs.terminal.progress import say

    faults = list(found.faults.items())
    for fault, images in faults[:_MOST_FAULTS]:
        say(f"{word}: {fault} ({_count(images, 'image')})" if images else f"{word}: {fault}")
    if len(faults) > _MOST_FAULTS:
        say(f"and {len(faults) - _MOST_FAULTS:,} more")


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or f'{one}s'}"
