"""Brings a lake of an earlier format up to today's, so that plain readers find the same columns in every file."""

from emotionet_jobs.lake import chores
from emotionet_jobs.lake.commits import MARKER, Lake, marker
from emotionet_jobs.terminal import progress
from emotionet_schemas.tables import TABLES


def migrate(lake: Lake) -> None:
    """Add the missing columns, as null, to each file. Readers do the same until this has finished."""
    if lake.is_migrated():
        return
    with lake.replacing(MARKER) as file:
        file.write(marker(migrated=False))  # an earlier release now refuses the lake
    if lake.files("tombstones"):
        chores.add(lake, chores.SWEEP)  # format 1 did not note whether a `forget` had finished
    names = [(table, name) for table in TABLES for name in lake.files(table)]
    with progress.bar("Migrating the lake", len(names)) as update:
        for done, (table, name) in enumerate(names):
            if not set(TABLES[table].names) <= set(lake.schema(name).names):
                lake.rewrite(name, lake.read(name))
            update(done)
    with lake.replacing(MARKER) as file:
        file.write(marker())
