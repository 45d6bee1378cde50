"""A round: one task downloads from the hosts of a hand for a while, and reports what is left."""

import pickle
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from emotionet_crawler.download.downloader import Downloader
from emotionet_crawler.download.frontier import Frontier, Request, budget_of
from emotionet_crawler.failures import Failure
from emotionet_crawler.sources import shards
from emotionet_jobs.inputs.buckets import located
from emotionet_jobs.lake import appends, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.crawls import journal
from emotionet_jobs.stages.crawl import pieces
from emotionet_jobs.stages.crawl.pieces import SAMPLES, Piece, bucket_of
from emotionet_jobs.stages.crawl.recording import Causes, Errand, Recorder
from emotionet_jobs.stages.crawl.sightings import SHARD
from emotionet_jobs.terminal import stopping
from emotionet_schemas.statuses import Status
from emotionet_udf.imaging.decoding import MAX_BYTES

# A round ends with a wait for its slowest request, so a busy one is long. One that mostly sleeps gives its slot back.
SHORT_SECONDS, LONG_SECONDS = 15.0, 120.0
_FEED_SECONDS, _LOOKS_AN_ENTRY = 0.1, 4
_MOST_HELD = 50_000  # requests in memory
_HOSTS_KNOWN = 100_000  # by all hands together, from one round to the next
_LEADS_TO_FORGOTTEN = Failure(Status.BLOCKED, "it leads to a forgotten domain or URL")


@dataclass(eq=False)
class Hand:
    """Some buckets, their queue, and what is known of their hosts. One task at a time holds it."""

    buckets: set[int]
    queue: list[Piece] = field(default_factory=list)
    known: list[bytes] = field(default_factory=list)  # packed frontiers, which the driver need not open


class Report(NamedTuple):
    queue: list[Piece]  # of other hands too, where redirects led
    known: dict[int, bytes]  # each for the hand that has this bucket
    causes: Causes
    is_stalled: bool  # all that is left waits for a robots.txt that another hand must fetch


def open_queue(lake: Lake) -> None:
    """Start an empty queue, in a step."""
    lake.storage.delete_folder(folder := journal.queue_folder(lake.run))
    lake.storage.make_folder(folder)
    lake.storage.touch(_token(lake))


def close_queue(lake: Lake) -> None:
    """Have the rounds that are under way end."""
    lake.storage.delete(_token(lake))


def is_open(lake: Lake) -> bool:
    """Tell whether the queue holds. Whoever rewrites the lake deletes it."""
    return lake.storage.exists(_token(lake))


def _token(lake: Lake) -> str:
    return f"{journal.queue_folder(lake.run)}/open"


def packed(frontier: Frontier) -> bytes:
    return zlib.compress(pickle.dumps(frontier), 1)


def unpacked(known: Iterable[bytes]) -> Frontier:
    frontier = Frontier()
    for each in known:
        frontier.gather(pickle.loads(zlib.decompress(each)))
    return frontier


def by_bucket(frontier: Frontier, buckets: int) -> dict[int, Frontier]:
    found: dict[int, Frontier] = defaultdict(Frontier)
    for name, budget in frontier.budgets.items():
        found[bucket_of(name, buckets)].budgets[name] = budget
    for origin, rules in frontier.robots.items():
        found[bucket_of(budget_of(origin), buckets)].robots[origin] = rules
    return found


def play(errand: Errand, longest: float, hand: Hand) -> Report:
    """Download for at most about so many seconds."""
    with Recorder(errand) as recorder:
        if hand.buckets == {SAMPLES}:
            _copy_samples(errand.lake, hand.queue, recorder)
            return Report([], {}, recorder.causes, False)
        frontier = unpacked(hand.known)
        with Downloader(frontier, errand.settings) as downloader:
            feeder = _Feeder(errand, hand, downloader)
            is_stalled = _download(errand, longest, feeder, downloader, recorder)
    queue = feeder.rest()
    shares = by_bucket(frontier, errand.buckets)
    for bucket in hand.buckets & set(shares):
        shares[bucket].trim(_HOSTS_KNOWN // errand.buckets)
    return Report(queue, {bucket: packed(share) for bucket, share in shares.items()}, recorder.causes, is_stalled)


def _download(errand: Errand, longest: float, feeder: "_Feeder", downloader: Downloader, recorder: Recorder) -> bool:
    """Return whether the round ended because nothing more could be done."""
    lake, settings = errand.lake, errand.settings
    started = fed = looked = time.monotonic()
    is_ending = False
    while True:
        now = time.monotonic()
        if now - looked > errand.entry_seconds / _LOOKS_AN_ENTRY:
            looked = now
            recorder.flush_if_due()
            feeder.route()
            is_busy = downloader.hosts_at_work * settings.host_connections > settings.connections // 2
            is_ending |= now - started > (longest if is_busy else SHORT_SECONDS)
            is_ending |= not errand.label and (runs.is_awaited(lake) or not is_open(lake))
            if is_ending:
                downloader.wind_down()
        if now - fed > _FEED_SECONDS or not downloader.has_work:
            fed = now
            stopping.check()
            if not feeder.feed(is_ending) and not downloader.has_work:
                return not is_ending
        for request, got in downloader.advance():
            recorder.add(request, got)


class _Feeder:
    """Gives a downloader more as it has room, so that a slow host holds up no other."""

    def __init__(self, errand: Errand, hand: Hand, downloader: Downloader) -> None:
        self._errand, self._buckets, self._downloader = errand, hand.buckets, downloader
        self._queues: dict[str | None, deque[Piece]] = defaultdict(deque)
        for piece in sorted(hand.queue, key=lambda piece: piece.rank):
            self._queues[piece.host].append(piece)
        self._mixed = self._queues.pop(None, deque())
        self._for_others: list[Request] = []

    def feed(self, is_ending: bool) -> bool:
        """Return whether the downloader was given anything."""
        downloader, taken = self._downloader, []
        is_idle, room = not downloader.has_work, _MOST_HELD - downloader.held
        if is_idle and downloader.diverted:
            self.route()
            return True
        if is_idle and is_ending:
            return False
        if self._mixed and not is_ending and (is_idle or (downloader.has_room and room > -_MOST_HELD)):
            taken.append(self._mixed.popleft())
        for host, queue in list(self._queues.items()):
            if (room > 0 or (is_idle and not taken)) and downloader.held_for(str(host)) < pieces.MANY:
                taken.append(queue.popleft())
                room -= taken[-1].place.rows
                if not queue:
                    del self._queues[host]
        taken.sort(key=lambda piece: piece.rank)
        downloader.add(request for piece in taken for request in pieces.read(self._errand.lake, piece))
        return bool(taken)

    def route(self) -> None:
        """Follow the redirects to other hosts, unless those are forgotten or in another hand."""
        requests, self._downloader.diverted = self._downloader.diverted, []
        if not requests:
            return
        targets = pa.table({"url": [request.target for request in requests]})
        barred = set(appends.unforgotten(self._errand.lake, targets)[1]["url"].to_pylist())
        for request in requests:
            if request.target in barred:
                self._downloader.refuse(request, _LEADS_TO_FORGOTTEN)
            elif bucket_of(budget_of(request.target), self._errand.buckets) in self._buckets:
                self._downloader.add([request])
            else:
                self._for_others.append(request)

    def rest(self) -> list[Piece]:
        """Return the pieces that are left: first those of what was taken and not settled."""
        taken = pieces.write(self._errand.lake, self._downloader.unsettled() + self._for_others, self._errand.buckets)
        return [*taken, *self._mixed, *(piece for queue in self._queues.values() for piece in queue)]


def _copy_samples(lake: Lake, queue: list[Piece], recorder: Recorder) -> None:
    samples = [(shards.place_of(str(each.mirror)), each) for piece in queue for each in pieces.read(lake, piece)]
    for (shard, offset, length), sample in sorted(samples, key=lambda pair: pair[0]):
        got: bytes | Failure
        try:
            with located(Path(shard)).open("rb") as file:
                file.seek(offset)
                got = file.read(min(length, MAX_BYTES + 1))
        except OSError as error:
            got = Failure(Status.FAILED, f"cannot read its shard: {error.strerror or 'it is missing'}", transient=True)
        recorder.add(sample, got, SHARD)
        recorder.flush_if_due()
