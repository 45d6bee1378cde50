"""Works a queue off on Spark. Each hand of hosts has its own rounds, so a budget has one holder at a time."""

import contextvars
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyspark.sql import SparkSession

from emotionet_crawler.download.budgets import Budget, budget_name
from emotionet_crawler.download.frontier import Frontier
from emotionet_crawler.settings import WebSettings
from emotionet_jobs.cluster import session, tasks
from emotionet_jobs.cluster.tasks import Row
from emotionet_jobs.lake import duckdb_views, runs
from emotionet_jobs.lake.commits import Lake
from emotionet_jobs.lake.crawls import backlog, journal
from emotionet_jobs.lake.index import lookups
from emotionet_jobs.stages.crawl import pending, pieces, rounds
from emotionet_jobs.stages.crawl.pieces import SAMPLES, Piece
from emotionet_jobs.stages.crawl.recording import Causes, Errand
from emotionet_jobs.stages.crawl.rounds import Hand, Report
from emotionet_jobs.stages.crawl.sightings import WAT
from emotionet_jobs.terminal import stopping

TICK_SECONDS = 1.0
_SHARE_WHEN_FOLLOWED = 0.75  # of the slots. The later stages need the rest
_GROWTH = 1.3  # of the cluster, which is worth planning again
_SLOTS_SECONDS = 10.0
_AGAIN_LABEL = "again"
# The columns that `pending.enqueue` takes.
_AGAIN = f"""
    SELECT url, version, min(crawl_id) AS crawl_id, max(mirror) AS mirror, NULL::TEXT AS screened,
        bool_or(source = '{WAT}') AS from_wat, NULL::TEXT AS address, true AS is_first, 0 AS rank
    FROM (SELECT url, version FROM given) LEFT JOIN seen USING (url, version)
    GROUP BY url, version ORDER BY md5(url)
"""


class Dealer:
    """Deals a queue out to hands, and passes redirects between them. It carries budgets from one queue to the next."""

    def __init__(self, spark: SparkSession, is_followed: bool = False) -> None:
        self.causes: Causes = Counter()
        self.is_done = False  # or else the queue was closed, and what is left must be planned again
        self._spark, self._share = spark, _SHARE_WHEN_FOLLOWED if is_followed else 1
        self._errand: Errand
        self._started, self._tombstones = time.monotonic(), 0
        self._hands: list[Hand] = []
        self._samples: list[Piece] = []
        self._stalled: set[Hand] = set()
        self._playing: dict[Future[Report | None], tuple[Hand, Hand, int]] = {}  # the hand, as dealt, and its demand
        self._uses: Counter[str] = Counter()  # of the queue's files

    def deal(
        self, errand: Errand, pauses: dict[str, float], plan: Callable[[Errand], tuple[list[Piece], Causes]]
    ) -> int:
        """Start a new queue, in a step. Return how many URLs it has."""
        lake, settings = errand.lake, errand.settings
        buckets, slots = self._buckets()
        connections = min(1024, math.ceil(settings.connections * slots / buckets))
        self._errand = replace(errand, buckets=buckets, settings=replace(settings, connections=connections))
        frontier = rounds.unpacked(known for hand in self._hands for known in hand.known)
        frontier.robots = {origin: rules for origin, rules in frontier.robots.items() if rules}
        for host, until in pauses.items():
            name = budget_name(host)
            frontier.budgets.setdefault(name, Budget.of(name, settings)).pause(until - time.time())
        shares = rounds.by_bucket(frontier, buckets)
        self._hands = [Hand({n}, [], [rounds.packed(shares.get(n, Frontier()))]) for n in range(buckets)]
        self._stalled, self._tombstones = set(), lake.count("tombstones")
        rounds.open_queue(lake)
        queue, causes = plan(self._errand)
        self.causes += causes
        self._uses = Counter(piece.place.name for piece in queue)
        self._samples = [piece for piece in reversed(queue) if piece.bucket == SAMPLES]
        for piece in queue:
            if piece.bucket != SAMPLES:
                self._hands[piece.bucket].queue.append(piece)
        return sum(piece.place.rows for piece in queue)

    def work(self) -> Generator[None, None, None]:
        """Play rounds until the queue is empty or closed, and yield now and then. No step may be held meanwhile."""
        stop, context = threading.Event(), contextvars.copy_context()
        context.run(stopping.SIGNAL.set, stop)
        is_open, counted = True, time.monotonic()
        with ThreadPoolExecutor(self._errand.buckets, "download") as threads:
            try:
                self._start_rounds(threads, context)
                while self._playing:
                    ended, _ = wait(self._playing, TICK_SECONDS, FIRST_COMPLETED)
                    stopping.check()
                    for future in ended:
                        is_open &= self._take_back(future)
                    if time.monotonic() - counted > _SLOTS_SECONDS and is_open:
                        counted = time.monotonic()
                        self._grow()
                    if ended and is_open:
                        self._start_rounds(threads, context)
                    if self._playing:
                        yield
            finally:
                stop.set()
        self.is_done = not self._samples and not any(hand.queue for hand in self._hands)
        if is_open and not self.is_done:
            raise RuntimeError("requests wait for a robots.txt that no hand is fetching")

    def _buckets(self) -> tuple[int, int]:
        slots = session.slots(self._spark)
        return max(1, int(slots * self._share)), slots

    def _grow(self) -> None:
        """Close the queue if the cluster has grown, and each hand has more hosts than connections."""
        errand, demands = self._errand, [demand for _, _, demand in self._playing.values()]
        is_full = len(demands) == errand.buckets and sum(demands) > _GROWTH * errand.settings.connections * len(demands)
        if is_full and not errand.label and self._buckets()[0] >= _GROWTH * errand.buckets:
            rounds.close_queue(errand.lake)

    def _start_rounds(self, threads: ThreadPoolExecutor, context: contextvars.Context) -> None:
        """Hands with few hosts join, as a task that mostly sleeps still takes a slot from the other stages."""

        def start(hand: Hand, demand: int) -> None:
            dealt = replace(hand)
            hand.queue, hand.known = [], []
            self._playing[threads.submit(context.copy().run, self._play, dealt)] = hand, dealt, demand

        settings = self._errand.settings
        playing = {hand: demand for hand, _, demand in self._playing.values() if SAMPLES not in hand.buckets}
        idle = {h: pieces.hosts_in(h.queue) * settings.host_connections for h in self._hands if h not in playing}
        few, order = settings.connections // 2, sorted(idle, key=idle.__getitem__, reverse=True)
        while len(order) > 1 and idle[order[-1]] + idle[order[-2]] <= few:
            self._join(order[-2], order[-1])
            idle[order[-2]] += idle[order[-1]]
            order.pop()
            order.sort(key=idle.__getitem__, reverse=True)
        for hand in order:
            will_join = any(demand + idle[hand] <= few for demand in playing.values())
            if hand.queue and hand not in self._stalled and not will_join:
                start(hand, idle[hand])
        while self._samples and len(self._playing) < self._errand.buckets:
            start(Hand({SAMPLES}, [self._samples.pop()]), 0)

    def _join(self, hand: Hand, other: Hand) -> None:
        hand.buckets, hand.queue, hand.known = (
            hand.buckets | other.buckets,
            hand.queue + other.queue,
            hand.known + other.known,
        )
        self._hands.remove(other)
        self._stalled -= {hand, other}

    def _play(self, hand: Hand) -> Report | None:
        lake, label = self._errand.lake, self._errand.label
        # The first rounds are short, so that the first results soon get a slot for the later stages.
        longest = min(rounds.LONG_SECONDS, max(rounds.SHORT_SECONDS, time.monotonic() - self._started))
        with nullcontext() if label else runs.step(lake):
            if not rounds.is_open(lake) or lake.count("tombstones") != self._tombstones:
                return None
            return tasks.each(self._spark, partial(rounds.play, self._errand, longest), [hand], "")[0]

    def _take_back(self, future: Future[Report | None]) -> bool:
        """Put what a round has left into the hands that it is for. Return False if the queue was closed before it."""
        hand, dealt, _ = self._playing.pop(future)
        if (report := future.result()) is None:
            hand.known = dealt.known + hand.known
            (self._samples if SAMPLES in hand.buckets else hand.queue).extend(dealt.queue)
            return False
        self.causes += report.causes
        if report.is_stalled and not (hand.queue or hand.known):
            self._stalled.add(hand)
        holders = {bucket: each for each in self._hands for bucket in each.buckets}
        arrived, hand.queue = hand.queue, []
        for piece in report.queue:
            holders[piece.bucket].queue.append(piece)
        hand.queue += arrived
        for bucket, known in report.known.items():
            holders[bucket].known.append(known)
        self._stalled -= {holders[bucket] for bucket in {*report.known, *(p.bucket for p in report.queue)}} - {hand}
        self._uses.update(piece.place.name for piece in report.queue)
        self._uses.subtract(read := Counter(piece.place.name for piece in dealt.queue))
        for name in read:
            if not self._uses[name]:
                del self._uses[name]
                self._errand.lake.storage.delete(name)
        return True


def fetch_again(spark: SparkSession, lake: Lake, settings: WebSettings, wanted: pa.Table) -> list[Row]:
    """Fetch each `url` and `version` once more into this run's packs, and return its row of `downloads` uncommitted.

    The run must be alone in the lake. The web may have changed, so a row may be a failure or name another image.
    """
    seen = lookups.rows(lake, "sightings", "url", wanted["url"], ["url", "version", "crawl_id", "mirror", "source"])
    due = duckdb_views.select(lake, _AGAIN, [], given=wanted, seen=seen)
    dealer = Dealer(spark)
    with backlog.current(lake, backlog.WEB) as unsettled:
        dealer.deal(Errand(lake, settings, label=_AGAIN_LABEL), unsettled.pauses, partial(pending.enqueue, due=due))
    for _ in dealer.work():
        pass
    entries = journal.read(lake, journal.entries(lake, [lake.run], _AGAIN_LABEL))
    journal.clear(lake, lake.run)
    return [row for rows in entries.values() for row in rows.to_pylist()]
