"""The model that the user has chosen, the one that the views show, and the lake's copies of both."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from emotionet_jobs.lake import locks
from emotionet_jobs.lake.commits import MODEL_FILES, Damaged, Lake
from emotionet_schemas.errors import UserError
from emotionet_schemas.tables import CHOICES, MODELS
from emotionet_schemas.views import AUS_ONLY
from emotionet_udf.faces.detection import BLAZEFACE
from emotionet_udf.recognition.model import Model

_SHIPPED_BEFORE = {"95c902686737"}  # the ids of the models that earlier releases shipped


def shown(lake: Lake) -> str | None:
    """Return the id of the last model to catch up with the lake."""
    return lake.latest("models").get("model_id")


def chosen(lake: Lake) -> str | None:
    """Return the id of the model that annotates. It ends in `AUS_ONLY` after `--no-emotions`."""
    return lake.latest("choices").get("model_id") or shown(lake)


def choose(lake: Lake, model: Model | None = None, emotions: bool | None = None) -> None:
    """Record a choice. What is left open stays as the lake has it, so adding a crawl never changes old labels."""
    with _lock(lake):
        before = chosen(lake)
        if model is None and before is None:
            model = Model.load()
        if model is not None:
            store(lake, model)
        if emotions is None:
            emotions = not (before or "").endswith(AUS_ONLY)
        model_id = model.id if model else str(before).removesuffix(AUS_ONLY)
        _record(lake, model_id=model_id + ("" if emotions else AUS_ONLY))


def note_detector(lake: Lake, detector: str) -> None:
    """Record which detector `forget` and a repair are to use."""
    with _lock(lake):
        _record(lake, detector=detector)


def detector(lake: Lake) -> str:
    return lake.latest("choices").get("detector") or BLAZEFACE


def upgrades(lake: Lake) -> list[str]:
    """Return the options of `run` that would replace the faces or the shipped model of the first release."""
    files = lake.files("images")
    old_faces = bool(files) and lake.read(files[0], ["detector"])["detector"].null_count > 0
    model_id = (chosen(lake) or "").removesuffix(AUS_ONLY)
    old_model = model_id in _SHIPPED_BEFORE and model_id != Model.load().id
    return ["--redetect"] * old_faces + ["--model shipped"] * old_model


def recover_choice(lake: Lake) -> None:
    """Choose the model that the views show, or else the one with the most annotations, when the record is lost."""
    annotated = lake.listing("annotations")
    if model_id := shown(lake) or max(annotated, key=lambda model_id: len(annotated[model_id]), default=None):
        with _lock(lake):
            _record(lake, model_id=model_id)


@contextmanager
def while_chosen(lake: Lake, model_id: str) -> Iterator[bool]:
    """Yield whether a model is the chosen one, which then cannot change until the block ends."""
    with _lock(lake, shared=True):
        yield chosen(lake) == model_id


def show(lake: Lake, model_id: str, aus: list[int]) -> None:
    """Let the views show a model."""

    def fresh() -> pa.Table:
        row = {"model_id": model_id, "sequence": lake.count("models"), "finished_at": datetime.now(UTC)}
        return pa.Table.from_pylist([] if shown(lake) == model_id else [row | {"aus": aus}], MODELS)

    lake.append("models", fresh)


def store(lake: Lake, model: Model) -> None:
    """Keep a copy of a model in the lake, in place of a damaged one if need be."""
    with suppress(FileNotFoundError):
        if lake.storage.read(file_of(model.id)) == model.to_bytes():
            return
    with lake.replacing(file_of(model.id)) as file:
        file.write(model.to_bytes())


def load(lake: Lake, model_id: str) -> Model:
    """Return the lake's copy of a model. Raises `Damaged`."""
    name = file_of(model_id)
    try:
        model = Model.from_bytes(lake.storage.read(name))
    except FileNotFoundError:
        raise Damaged(lake, name, "is missing") from None
    except UserError:
        raise Damaged(lake, name, "cannot be read") from None
    if file_of(model.id) != name:
        raise Damaged(lake, name, "has bytes that fail their checksum")
    return model


def file_of(model_id: str) -> str:
    return f"{MODEL_FILES}/{model_id.removesuffix(AUS_ONLY)}.npz"


def _lock(lake: Lake, shared: bool = False) -> AbstractContextManager[None]:
    return locks.held(lake, "choice", "another run to record its model", shared)


def _record(lake: Lake, **choice: Any) -> None:
    def fresh() -> pa.Table:
        before = lake.latest("choices")
        row = before | choice | {"sequence": lake.count("choices"), "chosen_at": datetime.now(UTC)}
        return pa.Table.from_pylist([] if choice.items() <= before.items() else [row], CHOICES)

    lake.append("choices", fresh)
