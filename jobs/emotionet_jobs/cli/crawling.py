"""The `concepts` and `cancel` commands, and the options of a crawl of the web."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from emotionet_jobs.cli.options import (
    ContactOption,
    Format,
    FormatOption,
    LakeOption,
    PrivateHostsOption,
    SettingsOption,
    option_group,
)

if TYPE_CHECKING:
    from emotionet_crawler.settings import WebSettings
    from emotionet_crawler.vocabulary.synset import Concept

commands = typer.Typer()


@commands.command("concepts")
def show_concepts(
    word: Annotated[str, typer.Argument(metavar="[WORD]", help="A word or a synset's name.")] = "feeling",
    style: FormatOption = Format.TABLE,
) -> None:
    """Show the tree of WordNet concepts under a word, with their synonyms."""
    import pyarrow as pa

    from emotionet_crawler.vocabulary import concepts
    from emotionet_jobs.terminal.formats import print_table
    from emotionet_schemas.tables import CONCEPTS

    family = concepts.expand([word], sexual=True)
    if style != Format.TABLE:
        print_table(pa.Table.from_pylist(concepts.concept_rows(family), CONCEPTS), style)
        return
    children: dict[str, list[Concept]] = {}
    for concept in family:
        for parent in concept.parents:
            children.setdefault(parent, []).append(concept)
    unshown = {concept.name for concept in family}  # a concept with two parents is shown once

    def branch(concept: "Concept", depth: int) -> Iterator[str]:
        if concept.name in unshown:
            unshown.remove(concept.name)
            mark = " [sexual]" if concept.sexual else ""
            yield f"{'  ' * depth}{concept.name}{mark}  {', '.join(concept.lemmas)}: {concept.gloss}"
            for child in children.get(concept.name, []):
                yield from branch(child, depth + 1)

    roots = concepts.resolve(word)
    typer.echo("\n".join(line for root in family if root.name in roots for line in branch(root, 0)))


@commands.command()
def cancel(
    crawl: Annotated[str, typer.Argument(metavar="CRAWL", help="The crawl's name, which its run printed.")],
    lake: LakeOption,
) -> None:
    """Drop the URLs that a crawl has queued. What it has fetched stays."""
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.stages.crawl import cancelling
    from emotionet_jobs.terminal.progress import say

    dropped = cancelling.cancel(Lake.open(lake), crawl)
    say(f"Dropped {dropped:,} queued URLs and files of the crawl {crawl}. Its command would queue them again.")


def _web_settings(
    concept: Annotated[
        list[str] | None, typer.Option(metavar="WORD", help="Crawl this concept and those under it; `feeling` for all.")
    ] = None,
    source: Annotated[
        list[str] | None, typer.Option(metavar="NAME[=URL]", help="commons (the default), openverse or searxng=URL.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="Results of each source for each keyword. 100 by default.")
    ] = None,
    contact: ContactOption = None,
    sexual_concepts: Annotated[bool, typer.Option("--sexual-concepts", help="Do not leave these out.")] = False,
    allow_private_hosts: PrivateHostsOption = False,
    proxy: Annotated[
        str | None, typer.Option(metavar="URL", envvar="EMOTIONET_PROXY", help="Reach the web through this HTTP proxy.")
    ] = None,
    settings: SettingsOption = None,
) -> "WebSettings":
    from emotionet_crawler.settings import WebSettings

    return WebSettings.load(
        settings,
        concepts=tuple(concept) if concept else None,
        sources=tuple(source) if source else None,
        limit=limit,
        contact=contact,
        proxy=proxy,
        sexual_concepts=sexual_concepts or None,
        allow_private_hosts=allow_private_hosts or None,
    )


with_web_options = option_group("web", _web_settings)
