"""Keeps the two calls for one pod in agreement: the webhook's, and its keyed copy's (see webhook_auth.py).

The API server makes both at once, perhaps to different replicas. Either can refuse the pod, but only the
copy writes to the ledger. They can part in two ways:

- The original refuses, room comes free, and the copy admits. The room is then held for a pod that does not
  exist, against that pod's own next try. So before the original refuses, it gives the copy a moment.
- The copy meets a dying replica, and the API server ignores that. The pod gets in uncounted, and the next
  one takes the same room. So an original that fails closed admits only what the ledger holds.
"""

import asyncio
import time

from slackwater_coordinator.quota.admission import Refusal, admit
from slackwater_coordinator.quota.entries import Claim, Writes, largest
from slackwater_coordinator.quota.manager import QuotaManager
from slackwater_coordinator.quota.usage import QuotaUsage
from slackwater_core.errors import StoreError

COPY_WITHIN_S = 0.25  # a refusal takes this long if the copy's call went to another replica
STORE_WITHIN_S = 0.5  # so the two leave the first look 0.25 s of the shortest timeout
FIRST_PAUSE_S = 0.005
LONGEST_PAUSE_S = 0.1
OF_TIMEOUT = 0.9  # so that the pod's author sees our reason, and not the API server's timeout
UNRECORDED = "unrecorded"


class PairedCalls:
    def __init__(self, manager: QuotaManager) -> None:
        self._manager = manager
        self._copy_answers: dict[str, asyncio.Event] = {}  # by claim, for COPY_WITHIN_S

    async def admit_copy(self, key: str, claim: Claim, owner: str) -> Refusal | None:
        try:
            return await self._manager.admit(key, claim, owner)
        finally:
            self._copy_answer(key).set()

    async def admit_original(
        self, key: str, claim: Claim, owner: str, fails_closed_after_s: float | None
    ) -> Refusal | None:
        if fails_closed_after_s:
            refusal = await self._admit_once_recorded(key, claim, owner, fails_closed_after_s)
        else:
            refusal = await self._manager.admit(key, claim, owner, is_dry_run=True)
        if refusal and refusal.rule != UNRECORDED and await self._is_admitted_by_copy(key, claim):
            return None
        return refusal

    async def _is_admitted_by_copy(self, key: str, claim: Claim) -> bool:
        """A store that fails or hangs must not turn a refusal into an error, which may let the pod in."""
        await self._copy_answer(key).wait()
        try:
            async with asyncio.timeout(STORE_WITHIN_S):
                return await self._manager.ledger.decide(lambda usage: (_covers(usage.claim(key), claim), {}))
        except (TimeoutError, StoreError):
            return False

    def _copy_answer(self, key: str) -> asyncio.Event:
        """Is set once this replica has answered the copy's call, or its time is up."""
        if key not in self._copy_answers:
            self._copy_answers[key] = asyncio.Event()
            asyncio.get_running_loop().call_later(COPY_WITHIN_S, lambda: self._copy_answers.pop(key).set())
        return self._copy_answers[key]

    async def _admit_once_recorded(
        self, key: str, claim: Claim, owner: str, timeout_s: float
    ) -> Refusal | None:
        manager = self._manager
        deadline_s = time.monotonic() + OF_TIMEOUT * timeout_s
        pause_s = FIRST_PAUSE_S

        def step(usage: QuotaUsage) -> tuple[tuple[Refusal | None, bool], Writes]:
            refusal, writes = admit(usage, manager.room, key, claim, owner)
            return (refusal, key in writes and not _covers(usage.claim(key), claim)), {}

        await manager.wait_until_complete()
        while True:
            refusal, must_wait = await manager.ledger.decide(step)
            if not must_wait:
                return refusal
            if time.monotonic() + pause_s > deadline_s:
                account = manager.usage.account_of(claim.namespace).name
                return Refusal(account, UNRECORDED, "the pod's quota could not be recorded; try again")
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)


def _covers(held: Claim | None, claim: Claim) -> bool:
    return held is not None and (claim.kind, largest(held.amounts, claim.amounts)) == (
        held.kind,
        held.amounts,
    )
