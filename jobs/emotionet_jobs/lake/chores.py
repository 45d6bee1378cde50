"""Notes of rewriting that has begun. Whoever finds one finishes that work first, so a crash only delays it."""

from emotionet_jobs.lake.commits import Lake

FOLDER = "_unfinished"
SWEEP = "forget"  # tombstones may cover something that is still there
REBUILD = "rebuild-"  # and a batch's number: what is derived from `images` may be stale from there on


def add(lake: Lake, chore: str) -> None:
    """Note a chore, before the change that makes it necessary."""
    lake.storage.make_folder(FOLDER)
    with lake.storage.write(f"{FOLDER}/{chore}"):
        pass


def pending(lake: Lake) -> list[str]:
    return [name for entry in lake.storage.entries(FOLDER) if (name := entry.base_name).startswith((SWEEP, REBUILD))]


def finish(lake: Lake, chore: str) -> None:
    lake.storage.delete(f"{FOLDER}/{chore}")
