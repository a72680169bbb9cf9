"""Running the provers in threads, checking what they find, and stopping on time.

The calling thread only hands out slices and collects results. So it keeps the time limit and answers Ctrl-C
even while a kernel runs.
"""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import NamedTuple

from convexising.certifying.log_z.arms import Arm
from convexising.certifying.log_z.clock import Clock, compiler_seconds
from convexising.certifying.log_z.schedule import Budget, Offer, last_offer, next_offer
from convexising.core.errors import ConvergenceError, TooLargeError
from convexising.core.progress import logger, seconds_left, stop_on, time_limit
from convexising.proofs.bounds import Bounds
from convexising.proofs.checking import check_claim
from convexising.proofs.claim import Claim

_GRACE = 0.06  # of the whole time: how long a late slice is waited for
_LEAST_LEFT = 0.04  # of the whole time: less is not worth one more slice
_FIRST_HORIZON, _LAST_HORIZON = 3.0, 1e7  # the seconds planned for when there is no limit
_POLL_SECONDS = 0.02

# The status line is for the interval, so the provers' own reports are held back.
_in_lane = ContextVar("in_lane", default=False)
logger.addFilter(lambda record: record.levelno != logging.INFO or not _in_lane.get())


class _Outcome(NamedTuple):
    offer: Offer
    claim: Claim | None = None
    bounds: Bounds = Bounds()
    seconds: float = 0.0
    check_seconds: float = 0.0
    compile_seconds: float = 0.0
    error: Exception | None = None


class Portfolio:
    """Improves the goals of some arms.

    Args:
        lanes: How many provers may run at once.
        longest_check: No prover is given so much time that its claim would take longer than this to check.
    """

    def __init__(self, arms: list[Arm], lanes: int, longest_check: float = math.inf) -> None:
        self._arms, self._lanes, self._longest_check = arms, lanes, longest_check
        self._busy: list[Arm] = []
        self._outcomes: queue.SimpleQueue[_Outcome] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._had_last: set[Arm] = set()
        self._horizon = _FIRST_HORIZON

    def run(self, clock: Clock, report: Callable[[], bool], stops_early: bool) -> None:
        """Work until the time is up, nothing can improve, or `report`, called at each gain, returns True."""
        try:
            is_done = report()
            while not is_done and clock.elapsed < (1 + _GRACE) * clock.seconds and seconds_left() > 0:
                while len(self._busy) < self._lanes and (offer := self._choose(clock, stops_early)):
                    self._start(offer)
                if not self._busy:
                    return
                try:
                    outcome = self._outcomes.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                is_done = self._absorb(outcome) and report()
        finally:
            self._stop.set()

    def _choose(self, clock: Clock, stops_early: bool) -> Offer | None:
        self._arms = [arm for arm in self._arms if arm.longest and not arm.goal.is_exact]
        idle = [arm for arm in self._arms if arm not in self._busy]
        if not clock.is_limited:
            return self._choose_without_limit(idle, clock)
        budget = Budget(clock.seconds, clock.left - 0.02 * clock.seconds, self._lanes, stops_early)
        if budget.left <= 0:
            return None
        offer = next_offer(idle, self._busy, budget)
        if offer is None and not self._busy and budget.left > _LEAST_LEFT * budget.whole:
            offer = last_offer([arm for arm in idle if arm not in self._had_last], budget)
            self._had_last.update([offer.arm] if offer else [])
        return offer

    def _choose_without_limit(self, idle: list[Arm], clock: Clock) -> Offer | None:
        """Plan for a few times as long as has passed, and for longer if no prover has a use for that."""
        self._horizon = max(self._horizon, 3 * clock.elapsed)
        while True:
            offer = next_offer(idle, self._busy, Budget(self._horizon, self._horizon, self._lanes, True))
            if offer or self._busy or self._horizon > _LAST_HORIZON:
                return offer
            self._horizon *= 2

    def _start(self, offer: Offer) -> None:
        self._busy.append(offer.arm)
        threading.Thread(target=copy_context().run, args=(self._work, offer)).start()

    def _work(self, offer: Offer) -> None:
        _in_lane.set(True)
        start, compiled, claim = time.monotonic(), compiler_seconds(), None
        try:
            with stop_on(self._stop):
                with time_limit(offer.seconds), suppress(ConvergenceError):
                    claim = offer.arm.prover.improve(offer.seconds)
                outcome = _Outcome(offer, compile_seconds=compiler_seconds() - compiled)
                if claim is not None and not self._stop.is_set():
                    checking = Clock(math.inf)
                    bounds = check_claim(claim, offer.arm.goal.model)
                    outcome = outcome._replace(claim=claim, bounds=bounds, check_seconds=checking.elapsed)
        except Exception as error:
            outcome = _Outcome(offer, error=error)
        self._outcomes.put(outcome._replace(seconds=time.monotonic() - start))

    def _absorb(self, outcome: _Outcome) -> bool:
        """Learn from a finished slice. True if it brought a claim."""
        arm, seconds = outcome.offer
        self._busy.remove(arm)
        arm.offered, name = max(arm.offered, seconds), type(arm.prover).__name__
        logger.debug("%s used %.2f of %.2f s: %s", name, outcome.seconds, seconds, outcome.bounds.log_z)
        if outcome.error is not None:
            arm.longest = 0.0
            if not isinstance(outcome.error, TooLargeError | MemoryError):
                logger.warning("%s failed and is left out; please report this: %r", name, outcome.error)
        elif outcome.compile_seconds > seconds / 4:
            # Its slice went to the compiler, and what it learnt about its own speed is false.
            arm.restart()
            self._had_last.discard(arm)
        elif outcome.claim is not None or outcome.seconds > seconds / 4:
            arm.record(seconds, outcome.bounds.log_z)
            # A very short check is mostly overhead, and says nothing about longer slices.
            if outcome.check_seconds > 0.05 * self._longest_check:
                arm.longest = seconds * self._longest_check / outcome.check_seconds
        if outcome.claim is not None:
            arm.goal.consider(outcome.claim, outcome.bounds, arm.is_exact)
        return outcome.claim is not None
