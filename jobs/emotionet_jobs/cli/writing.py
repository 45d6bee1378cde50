"""The commands that write to a lake."""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from emotionet_jobs.cli.crawling import with_web_options
from emotionet_jobs.cli.options import Detector, DetectorOption, LakeOption, MasterOption
from emotionet_schemas.errors import UserError

if TYPE_CHECKING:
    from emotionet_crawler.settings import WebSettings
    from emotionet_jobs.stages.crawl.web import WebCrawl
    from emotionet_jobs.stages.pipeline import Pipeline
    from emotionet_udf.recognition.model import Model

commands = typer.Typer()

Inputs = Annotated[
    list[Path] | None, typer.Argument(metavar="[INPUT]...", help="Folders, images and URL lists.", show_default=False)
]
CrawlName = Annotated[
    str | None, typer.Option("--crawl", metavar="NAME", help="A name for this crawl. By default, from what is crawled.")
]
BatchSize = Annotated[
    int | None, typer.Option(min=1, max=100_000, metavar="N", help="Images in one commit. 2,500 a core by default.")
]
LakeModel = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="MODEL", help="A file from `emotionet train`, or `shipped`. By default, the lake's own."
    ),
]
Emotions = Annotated[
    bool | None,
    typer.Option(
        "--emotions/--no-emotions", help="--no-emotions stores AUs only. The lake keeps the choice.", show_default=False
    ),
]


@commands.command()
def demo(
    context: typer.Context,
    lake: Annotated[str | None, typer.Option(metavar="DIR", help="Keep the demo's lake here.")] = None,
    master: MasterOption = None,
) -> None:
    """Run every stage offline on the shipped photos, and answer a query."""
    from emotionet_jobs.cli.demo import run_demo

    run_demo(partial(context.find_root().command.main, standalone_mode=False), lake, master)


@commands.command()
@with_web_options
def run(
    web: "WebSettings",
    lake: LakeOption,
    inputs: Inputs = None,
    crawl_name: CrawlName = None,
    detector: DetectorOption = Detector.BLAZEFACE,
    model: LakeModel = None,
    emotions: Emotions = None,
    batch_size: BatchSize = None,
    master: MasterOption = None,
) -> None:
    """Crawl, filter, deduplicate and annotate. Running it again continues, and adds only what is new."""
    from emotionet_jobs.analysis.summary import summarise
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.stages import pipeline
    from emotionet_jobs.stages.annotate import Annotator, Choice
    from emotionet_jobs.stages.crawl.web import WebCrawl

    inputs, chosen = inputs or [], _model(model)
    crawl_id, web_crawl = _crawl_id(crawl_name, inputs, web.concepts), WebCrawl(inputs, web)
    with pipeline.opened(Lake.open(lake, create=bool(crawl_id)), master) as stages:
        annotator = Annotator(stages.spark, stages.lake, Choice.of(stages.lake, chosen, emotions))
        _crawl(stages, web_crawl, crawl_id, batch_size, lambda: stages.catch_up(detector.value, annotator))
        stages.catch_up(detector.value, annotator)
    summarise(stages.lake, crawl_id)
    web_crawl.check(stages.lake, crawl_id)


@commands.command()
@with_web_options
def crawl(
    web: "WebSettings",
    lake: LakeOption,
    inputs: Inputs = None,
    crawl_name: CrawlName = None,
    batch_size: BatchSize = None,
    master: MasterOption = None,
) -> None:
    """The first stage of run: find images and store their bytes."""
    from emotionet_jobs.analysis.summary import summarise
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.stages import pipeline
    from emotionet_jobs.stages.crawl.web import WebCrawl

    inputs = inputs or []
    crawl_id, web_crawl = _crawl_id(crawl_name, inputs, web.concepts), WebCrawl(inputs, web)
    with pipeline.opened(Lake.open(lake, create=bool(crawl_id)), master) as stages:
        _crawl(stages, web_crawl, crawl_id, batch_size, lambda: None)
    summarise(stages.lake, crawl_id)
    web_crawl.check(stages.lake, crawl_id)


def _crawl(
    stages: "Pipeline", web: "WebCrawl", crawl_id: str | None, batch_size: int | None, then: Callable[[], None]
) -> None:
    from emotionet_jobs.stages.crawl import folders

    folders.discover(stages.lake, web.other_inputs, crawl_id or "")
    for _ in folders.read_pending(stages.spark, stages.lake, batch_size or stages.batch_size):
        then()
    for _ in web.run(stages.spark, stages.lake, crawl_id or "", batch_size or stages.batch_size):
        then()


@commands.command("filter")
def filter_images(lake: LakeOption, detector: DetectorOption = Detector.BLAZEFACE, master: MasterOption = None) -> None:
    """The second stage of run: decode each new image and keep its faces."""
    from emotionet_jobs.analysis.summary import summarise
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.stages import pipeline

    with pipeline.opened(Lake.open(lake), master) as stages:
        stages.filter(detector.value)
    summarise(stages.lake, None)


@commands.command()
def dedup(lake: LakeOption, master: MasterOption = None) -> None:
    """The third stage of run: find near-duplicates."""
    from emotionet_jobs.analysis.summary import summarise
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.stages import pipeline

    with pipeline.opened(Lake.open(lake), master) as stages:
        stages.dedup()
    summarise(stages.lake, None)


@commands.command()
def annotate(lake: LakeOption, model: LakeModel = None, emotions: Emotions = None, master: MasterOption = None) -> None:
    """The last stage of run: recognise AUs and emotions. A new model works from the stored crops."""
    from emotionet_jobs.analysis.summary import summarise
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.stages import pipeline
    from emotionet_jobs.stages.annotate import Annotator, Choice

    chosen = _model(model)
    with pipeline.opened(Lake.open(lake), master) as stages:
        Annotator(stages.spark, stages.lake, Choice.of(stages.lake, chosen, emotions)).catch_up()
    summarise(stages.lake, None)


@commands.command()
def forget(
    lake: LakeOption,
    url: Annotated[list[str] | None, typer.Option(help="A URL, or the path of a local file.")] = None,
    domain: Annotated[list[str] | None, typer.Option(help="A domain, with its subdomains.")] = None,
    image: Annotated[list[str] | None, typer.Option(metavar="ID", help="An image id.")] = None,
) -> None:
    """Remove images with their copies, bytes, crops and rows, and keep them out of later crawls."""
    from emotionet_jobs.lake import duckdb_views, forgetting, runs
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.terminal.progress import say

    wanted = forgetting.tombstones(url or [], domain or [], image or [])
    count = "SELECT count(DISTINCT url) FROM downloads WHERE status = 'forgotten'"
    with runs.writing(Lake.open(lake)) as opened:
        before = duckdb_views.select(opened, count, ["downloads"])[0][0].as_py()
        forgetting.forget(opened, wanted)
        removed = duckdb_views.select(opened, count, ["downloads"])[0][0].as_py() - before
    done = f"Forgot {removed:,} files and URLs, copies included" if removed else "Nothing more in the lake matched"
    say(f"{done}. Later crawls will leave out what you named.")


def _model(name: str | None) -> "Model | None":
    from emotionet_udf.recognition.model import Model

    return None if name is None else Model.load(None if name == "shipped" else Path(name))


def _crawl_id(name: str | None, inputs: Sequence[Path], words: Sequence[str] = ()) -> str | None:
    """Name a crawl for what it covers, so that running the same command again continues the same crawl."""
    for path in inputs:
        if not path.exists():
            raise UserError(f"{path} does not exist")
    if not inputs and not words:
        return None
    paths = [path.resolve() for path in inputs]
    digest = hashlib.sha256(ascii((sorted(words), sorted(map(str, paths)))).encode()).hexdigest()[:6]
    label = re.sub(r"[^a-z0-9]+", "-", (words[0] if words else paths[0].stem).lower()).strip("-")[:30]
    return name or f"{label or 'crawl'}-{digest}"
