"""The commands that train and evaluate models."""

import json
import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from emotionet_jobs.cli.options import Format, FormatOption, MasterOption
from emotionet_schemas.errors import UserError

if TYPE_CHECKING:
    from emotionet_jobs.training.labels import Sample
    from emotionet_jobs.training.trainer import Trainer

commands = typer.Typer()

_ALL = "all"
_PLOTS = (".png", ".svg", ".pdf")


class Features(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"


class Rule(StrEnum):
    POSTERIOR = "posterior"
    NEAREST_MEAN = "nearest-mean"


Labels = Annotated[
    list[Path],
    typer.Argument(
        metavar="LABELS...", help="CSV files, or the folders of DISFA, DISFA+, CK+, UNBC, BP4D or EmotioNet."
    ),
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
    labels: Labels,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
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
    """Train a model on labelled faces."""
    import itertools

    import numpy as np

    from emotionet_jobs.terminal import progress
    from emotionet_jobs.training import evaluation
    from emotionet_jobs.training.labels import labelled_aus
    from emotionet_schemas.facs import BLINK
    from emotionet_udf.learning.fitting import LEAST_EXAMPLES

    _check_writable(out, labels)
    samples = _samples(labels, images, least_intensity, split)
    (tested,) = evaluation.fixed_split(samples)
    if split is None and tested.any():
        progress.say(f"leaving out the {tested.sum():,} images of the test split; --split all includes them")
        samples = list(itertools.compress(samples, evaluation.apart_from(samples, tested)))
    if without:
        samples = [one._replace(levels={au: n for au, n in one.levels.items() if au not in without}) for one in samples]
    trainer = _trainer(samples, features, rule, network, master)
    faces = trainer.faces_for(np.ones(len(samples), bool))
    model = trainer.train(faces, np.arange(len(faces.table)))
    partial = out.with_name(f".{out.name}.{os.getpid()}")
    try:
        partial.write_bytes(model.to_bytes())
        partial.replace(out)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise UserError(f"cannot write {out}: {error.strerror}") from None
    if missing := [str(au) for au in labelled_aus(samples) if au not in (*model.aus, BLINK)]:
        progress.say(f"not learnt, for want of {LEAST_EXAMPLES} faces with and without each: AU {', '.join(missing)}")
    if BLINK in labelled_aus(samples):
        progress.say(f"AU {BLINK} is not learnt: one picture cannot show a blink, and video finds them by itself")
    if not model.own_cover:
        progress.say("hidden parts are found as by the shipped model")
    if not model.own_screen:
        progress.say("drawings are screened as by the shipped model")
    typer.echo(f"model {model.id} codes AU {', '.join(map(str, model.aus))}: {out}")


@commands.command()
def evaluate(
    labels: Labels,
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
    from emotionet_jobs.training.results import check_groups
    from emotionet_udf.recognition.model import Model

    if sum(map(bool, (model, folds, by_database))) > 1:
        raise UserError("choose one of --model, --folds and --by-database")
    if len(model or ()) < 2 if pool else len(model or ()) > 2:
        raise UserError("give --model once to score it, twice to compare, or twice or more with --pool")
    for path in filter(None, (roc, faces)):
        _check_writable(path, labels)
    if roc and roc.suffix.lower() not in _PLOTS:
        raise UserError(f"--roc needs a name that ends in one of {', '.join(_PLOTS)}")
    samples, by = _samples(labels, images, least_intensity, split), [name.lower() for name in by or ()]
    check_groups(samples, by)
    (tested,) = rounds = evaluation.fixed_split(samples)
    protocol = "trained on the other splits, scored on the test split"
    if folds:
        protocol, rounds = f"{folds} folds by subject", evaluation.by_subject(samples, folds)
    elif by_database:
        protocol, rounds = "leaving out one database at a time", evaluation.by_database(samples)
    if folds or by_database or (not model and tested.any() and not tested.all()):
        trainer = _trainer(samples, features, rule, network, master)
        protocol, results, others = f"{features} features, {protocol}", evaluation.cross_validate(trainer, rounds), []
    else:
        if features is Features.PAPER or rule is Rule.NEAREST_MEAN or network:
            raise UserError(
                "--features, --rule and --network apply to training: use --folds, --by-database or a test split"
            )
        models = [Model.load(None if str(path) == "shipped" else path) for path in model or ()] or [Model.load()]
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


def _trainer(
    samples: list["Sample"], features: Features, rule: Rule, network: Path | None, master: str | None
) -> "Trainer":
    from emotionet_jobs.cluster import session
    from emotionet_jobs.training.trainer import Trainer
    from emotionet_udf.recognition.model import Model, load_network

    paper, nearest_mean = features is Features.PAPER, rule is Rule.NEAREST_MEAN
    if network is None:
        chosen = None if paper or nearest_mean else Model.load().network
    elif str(network).lower() == "none":
        chosen = None
    elif paper or nearest_mean:
        raise UserError("the paper's features and rule use no network: leave out --network")
    else:
        chosen = load_network(network)
    return Trainer(session.start(master), samples, paper, nearest_mean, chosen)


def _samples(labels: list[Path], images: Path | None, least_intensity: int, split: str | None) -> list["Sample"]:
    from emotionet_jobs.training.databases import read_labels

    samples = read_labels(labels, images, least_intensity)
    if split is None or split.lower() == _ALL:
        return samples
    if not (chosen := [sample for sample in samples if sample.split == split.lower()]):
        names = sorted({sample.split for sample in samples} - {""})
        raise UserError(f"no row has the split {split!r}; the labels have {', '.join(names[:10]) or 'no splits'}")
    return chosen


def _check_writable(path: Path, labels: list[Path]) -> None:
    """Fail before the long work, not after it."""
    sources = [given / "labels.csv" if given.is_dir() else given for given in labels]
    if path.is_file() and any(source.exists() and path.samefile(source) for source in sources):
        raise UserError(f"{path} would overwrite the labels")
    if path.is_dir():
        raise UserError(f"{path} is a folder: name a file")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise UserError(f"cannot write {path}: {path.parent} is not a folder that can be written to")
