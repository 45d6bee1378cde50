"""The commands that train and evaluate models."""

import json
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from emotionet_jobs.cli.options import Format, FormatOption, MasterOption
from emotionet_schemas.errors import UserError

commands = typer.Typer()

_PLOTS = (".png", ".svg", ".pdf")


class Features(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"


class Rule(StrEnum):
    POSTERIOR = "posterior"
    NEAREST_MEAN = "nearest-mean"


_LABELS = "CSV files, or the folders of DISFA, DISFA+, CK+, UNBC, BP4D or EmotioNet."
BaseOption = Annotated[
    Path | None, typer.Option("--from", metavar="MODEL", help="Adapt this model, or `shipped`, and keep what it knows.")
]
FeaturesOption = Annotated[Features, typer.Option(case_sensitive=False, help="The face space to train in.")]
RuleOption = Annotated[
    Rule,
    typer.Option(case_sensitive=False, help="What decides presence. nearest-mean is the paper's, with equal priors."),
]
Images = Annotated[Path | None, typer.Option(metavar="DIR", help="Where the images are, if not with the labels.")]
NetworkOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Use this model's or network's file, or `none`, for the shipped network."),
]
LeastIntensity = Annotated[int, typer.Option(min=1, max=5, metavar="N", help="Read lower intensities as absent.")]


@commands.command()
def train(
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    labels: Annotated[list[Path] | None, typer.Argument(metavar="[LABELS]...", help=_LABELS)] = None,
    lake: Annotated[str | None, typer.Option(metavar="DIR", help="Learn from this lake's reviews instead.")] = None,
    base: BaseOption = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Train on this split, or on `all`. By default, all but `test`.")
    ] = None,
    features: FeaturesOption = Features.DEFAULT,
    rule: RuleOption = Rule.POSTERIOR,
    network: NetworkOption = None,
    images: Images = None,
    least_intensity: LeastIntensity = 1,
    without: Annotated[list[int] | None, typer.Option(metavar="AU", help="Do not learn this AU.")] = None,
    master: MasterOption = None,
) -> None:
    """Train a model on labelled faces or on a lake's reviews, or adapt one to them."""
    from emotionet_jobs.terminal.progress import say
    from emotionet_jobs.training import request
    from emotionet_jobs.training.trainer import Method

    source = request.Source(labels or (), lake, images, split, least_intensity, master)
    method = Method.named(base, network, features is Features.PAPER, rule is Rule.NEAREST_MEAN)
    model = request.train(source, method, out, without or ())
    typer.echo(f"model {model.id} codes AU {', '.join(map(str, model.aus))}: {out}")
    if lake is not None:
        say(f"To code the lake with it: {shlex.join(['emotionet', 'annotate', '--lake', lake, '--model', str(out)])}")


@commands.command()
def evaluate(
    labels: Annotated[list[Path], typer.Argument(metavar="LABELS...", help=_LABELS)],
    model: Annotated[
        list[Path] | None,
        typer.Option("--model", metavar="MODEL", help="Score this file, or `shipped`. Give two to compare them."),
    ] = None,
    pool: Annotated[
        bool, typer.Option("--pool", help="Score each face once, by the first --model that has not seen it.")
    ] = False,
    folds: Annotated[int | None, typer.Option(min=2, metavar="K", help="Cross-validate in K folds by subject.")] = None,
    by_database: Annotated[bool, typer.Option("--by-database", help="Leave out one database at a time.")] = False,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Use only this split's rows, or `all`.")] = None,
    base: BaseOption = None,
    features: FeaturesOption = Features.DEFAULT,
    rule: RuleOption = Rule.POSTERIOR,
    network: NetworkOption = None,
    images: Images = None,
    least_intensity: LeastIntensity = 1,
    by: Annotated[
        list[str] | None,
        typer.Option("--by", metavar="COLUMN", help="Also group by this column, or by two, as in database+age."),
    ] = None,
    faces: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Write each face's labels beside what the model said.")
    ] = None,
    roc: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Plot the ROC curves.")] = None,
    style: FormatOption = Format.TABLE,
    master: MasterOption = None,
) -> None:
    """Measure accuracy on faces that the model has not seen.

    By default it trains on the other splits and scores `test`. Labels without that split score the shipped model.
    """
    import itertools

    from emotionet_jobs.cluster import session
    from emotionet_jobs.terminal import formats
    from emotionet_jobs.training import evaluation, scorecard
    from emotionet_jobs.training.dataset import in_files
    from emotionet_jobs.training.request import Source
    from emotionet_jobs.training.results import check_groups
    from emotionet_jobs.training.trainer import Method, Trainer, named_model
    from emotionet_udf.recognition.model import Model

    if sum(map(bool, (model, folds, by_database))) > 1:
        raise UserError("choose one of --model, --folds and --by-database")
    if len(model or ()) < 2 if pool else len(model or ()) > 2:
        raise UserError("give --model once to score it, twice to compare, or twice or more with --pool")
    source = Source(labels, None, images, split, least_intensity)
    for path in filter(None, (roc, faces)):
        source.check_writable(path)
    if roc and roc.suffix.lower() not in _PLOTS:
        raise UserError(f"--roc needs a name that ends in one of {', '.join(_PLOTS)}")
    samples, by = source.of_files(), [name.lower() for name in by or ()]
    check_groups(samples, by)
    (tested,) = rounds = evaluation.fixed_split(samples)
    protocol = "trained on the other splits, scored on the test split"
    if folds:
        protocol, rounds = f"{folds} folds by subject", evaluation.by_subject(samples, folds)
    elif by_database:
        protocol, rounds = "leaving out one database at a time", evaluation.by_database(samples)
    if folds or by_database or (not model and tested.any() and not tested.all()):
        method = Method.named(base, network, features is Features.PAPER, rule is Rule.NEAREST_MEAN)
        protocol = f"model {method.base.id} adapted, {protocol}" if method.base else f"{features} features, {protocol}"
        trainer = Trainer(in_files(session.start(master)), samples, method)
        results, others = evaluation.cross_validate(trainer, rounds), []
    else:
        if features is Features.PAPER or rule is Rule.NEAREST_MEAN or network or base:
            raise UserError(
                "--from, --features, --rule and --network apply to training: use --folds, --by-database or a test split"
            )
        models = [named_model(path) for path in model or ()] or [Model.load()]
        if split is None and tested.any():
            samples = list(itertools.compress(samples, tested))
        protocol = "model " + (" pooled with " if pool else " against ").join(loaded.id for loaded in models)
        results, *others = evaluation.try_models(session.start(master), models, samples, pool)
    card = scorecard.scorecard(results, others[0] if others else None, by)
    if faces:
        table = results.by_face()
        with faces.open("w", encoding="utf-8", newline="") as file:
            file.writelines(formats.formatted(table.schema, table.to_batches(), "csv"))
    if roc:
        scorecard.roc_curves(results).savefig(roc)
    if style is Format.JSON:
        head = {"protocol": protocol, "images": len(results.asked), "faces": len(results.samples)}
        formats.print_text([json.dumps(head | card, indent=2), "\n"])
    elif style is Format.CSV:
        formats.print_table(scorecard.flat(card["comparison"] or card["aus"]), style)
    else:
        head_line = f"{protocol}: {len(results.samples):,} faces in {len(results.asked):,} images\n"
        formats.print_text([head_line, *scorecard.as_text(card)])
