"""The commands that run the stages."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from emotionet_jobs.cli.crawling import with_web_options
from emotionet_jobs.cli.options import (
    BaselineOption,
    Detector,
    DetectorOption,
    FpsOption,
    LakeOption,
    MasterOption,
    StudyOption,
    option_group,
)

if TYPE_CHECKING:
    from emotionet_crawler.settings import WebSettings
    from emotionet_jobs.lake.commits import Lake
    from emotionet_jobs.stages.crawl.plan import Crawl
    from emotionet_jobs.stages.pipeline import Pipeline
    from emotionet_udf.recognition.model import Model

commands = typer.Typer()

Inputs = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[INPUT]...", help="Folders, photos, videos and URL lists.", show_default=False),
]
CrawlName = Annotated[
    str | None, typer.Option("--crawl", metavar="NAME", help="A name for this crawl. By default, from what is crawled.")
]
BatchSize = Annotated[
    int | None,
    typer.Option(
        min=1, max=100_000, metavar="N", help="Images in one commit. By default 2,500 a core, or more in a large lake."
    ),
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


@with_web_options
def _crawl(
    web: "WebSettings",
    inputs: Inputs = None,
    name: CrawlName = None,
    batch_size: BatchSize = None,
    study: StudyOption = None,
    fps: FpsOption = None,
    baseline: BaselineOption = None,
) -> "Crawl":
    from emotionet_jobs.stages.crawl.plan import Crawl

    return Crawl(inputs or [], web, name, batch_size, study, fps, baseline)


with_crawl = option_group("crawl", _crawl)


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
@with_crawl
def run(
    lake: LakeOption,
    crawl: "Crawl",
    detector: DetectorOption = Detector.BLAZEFACE,
    model: LakeModel = None,
    emotions: Emotions = None,
    redetect: Annotated[
        bool, typer.Option("--redetect", help="Find the faces again in images that an earlier detector has filtered.")
    ] = False,
    master: MasterOption = None,
) -> None:
    """Crawl, filter, deduplicate and annotate. Running it again continues, and adds only what is new."""
    chosen = _model(model)
    with _stages(crawl.lake(lake), master, crawl, chosen, emotions, detector) as stages:
        if redetect:
            from emotionet_jobs.stages import repair

            repair.redetect(stages, detector.value, crawl.settings)
        stages.run(crawl.run(stages), detector.value)
    _offer_upgrade(stages.lake)


@commands.command("crawl")
@with_crawl
def crawl_images(lake: LakeOption, crawl: "Crawl", master: MasterOption = None) -> None:
    """The first stage of run: find images and store their bytes."""
    with _stages(crawl.lake(lake), master, crawl) as stages:
        stages.crawl(crawl.run(stages))


@commands.command("filter")
def filter_images(lake: LakeOption, detector: DetectorOption = Detector.BLAZEFACE, master: MasterOption = None) -> None:
    """The second stage of run: decode each new image and keep its faces."""
    with _stages(_open(lake), master, detector=detector) as stages:
        stages.filter(detector.value)


@commands.command()
def dedup(lake: LakeOption, master: MasterOption = None) -> None:
    """The third stage of run: find near-duplicates."""
    with _stages(_open(lake), master) as stages:
        stages.dedup()


@commands.command()
def annotate(lake: LakeOption, model: LakeModel = None, emotions: Emotions = None, master: MasterOption = None) -> None:
    """The last stage of run: recognise AUs and emotions. A new model works from stored crops and videos."""
    chosen = _model(model)
    with _stages(_open(lake), master, model=chosen, emotions=emotions) as stages:
        stages.annotate()


@contextmanager
def _stages(
    lake: "Lake",
    master: str | None,
    crawl: "Crawl | None" = None,
    model: "Model | None" = None,
    emotions: bool | None = None,
    detector: Detector | None = None,
) -> Iterator["Pipeline"]:
    """Record the user's choices before any work begins, yield the stages, and then say how things stand."""
    from emotionet_jobs.analysis.summary import summarise
    from emotionet_jobs.lake import models
    from emotionet_jobs.stages import pipeline

    def choose(writer: "Lake") -> None:
        if model is not None or emotions is not None:
            models.choose(writer, model, emotions)
        if detector is not None:
            models.note_detector(writer, detector.value)

    with pipeline.opened(lake, master, choose) as stages:
        yield stages
    summarise(stages.lake, crawl.name if crawl else None)
    stages.check_damage()
    if crawl:
        crawl.check(lake)


def _offer_upgrade(lake: "Lake") -> None:
    from emotionet_jobs.lake import models
    from emotionet_jobs.terminal.progress import say

    if options := models.upgrades(lake):
        say(f"This lake is from an earlier release: `emotionet run {' '.join(options)}` brings it up to date.")


def _open(lake: str) -> "Lake":
    from emotionet_jobs.lake.commits import Lake

    return Lake.open(lake)


def _model(name: str | None) -> "Model | None":
    from emotionet_udf.recognition.model import Model

    return None if name is None else Model.load(None if name == "shipped" else Path(name))
