"""What a lake's model can say. A question that it cannot answer is refused, because "no face" would be wrong."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import duckdb

from emotionet_schemas.errors import UserError
from emotionet_schemas.facs import AUS, BASIC_EMOTIONS, EMOTIONS, PAPER_AUS, au_column, au_name
from emotionet_schemas.overruling import SHOWN_MODEL
from emotionet_schemas.views import AUS_ONLY

# Any face that the model has coded tells what it can do, so the joins of `current_annotations` are spared.
_CODED = f"(FROM annotations WHERE model_id = {SHOWN_MODEL})"
_FIRST_FACES = 1000
_ANOTHER = "`emotionet annotate --model MODEL` codes the lake with another"


@dataclass(frozen=True)
class Abilities:
    connection: duckdb.DuckDBPyConnection

    @cached_property
    def aus(self) -> list[int]:
        listed = self.connection.sql("SELECT aus FROM models ORDER BY sequence DESC LIMIT 1").fetchall()
        if listed and listed[0][0] is not None:
            return sorted(listed[0][0])
        # Lakes of format 1 do not list a model's AUs, but those models coded all of theirs in every face.
        probs = ", ".join(f"{au_column(au)}_prob" for au in AUS)
        faces = self.connection.sql(f"SELECT {probs} FROM {_CODED} LIMIT 1").fetchall()
        return [au for at, au in enumerate(AUS) if not faces or faces[0][at] is not None]

    @cached_property
    def emotions(self) -> bool:
        return not any(model.endswith(AUS_ONLY) for (model,) in self.connection.sql("FROM current_model").fetchall())

    @cached_property
    def looks(self) -> list[str]:
        """The basic emotions that the model has learnt. Without any, its `emotion` is Table 1's."""
        counts = ", ".join(f"count({name}_prob)" for name in BASIC_EMOTIONS)
        (row,) = self.connection.sql(f"SELECT {counts} FROM (FROM {_CODED} LIMIT {_FIRST_FACES})").fetchall()
        if not all(row):
            (row,) = self.connection.sql(f"SELECT {counts} FROM {_CODED}").fetchall()
        return [name for name, count in zip(BASIC_EMOTIONS, row, strict=True) if count]

    def require_aus(self, aus: Iterable[int], purpose: str = "") -> None:
        if lacking := [au for au in aus if au not in self.aus]:
            raise UserError(
                f"this lake's model lacks AU {lacking[0]} ({au_name(lacking[0])}){purpose}: it codes AU "
                f"{', '.join(map(str, self.aus))}; {_ANOTHER}"
            )

    def require_emotions(self, emotions: Collection[str], basic: Collection[str], prototypes: Collection[str]) -> None:
        if not (emotions or basic or prototypes):
            return
        if not self.emotions:
            raise UserError(
                "this lake was annotated with --no-emotions and holds AUs only: query it with --au, "
                "or run `emotionet annotate --emotions`"
            )
        learnt = [*basic, *(name for name in emotions if name in BASIC_EMOTIONS and self.looks)]
        for name in [*prototypes, *(name for name in emotions if name not in learnt)]:
            self.require_aus(EMOTIONS.get(name, PAPER_AUS), f", which {name} needs")
        if (lacking := [name for name in learnt if name not in self.looks]) and self._any(
            "hidden IS NULL OR hidden = []"
        ):
            raise UserError(f"this lake's model has not learnt how {lacking[0]} looks; {_ANOTHER}")

    def require_hidden(self) -> None:
        if self._any("hidden IS NULL"):
            raise UserError(f"this lake's model does not tell which parts are hidden; {_ANOTHER}")

    def _any(self, condition: str) -> bool:
        return bool(self.connection.sql(f"SELECT 1 FROM {_CODED} WHERE {condition} LIMIT 1").fetchall())
