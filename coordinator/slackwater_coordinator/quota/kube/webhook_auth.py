"""How the API server proves that a call of the quota webhook is its own.

It sends no credential, but it calls the path that it is given. So beside the registered webhook the
coordinator keeps a copy whose path ends in a random key, and only that one writes to the ledger. The copy
ignores failures, since the message of a failed call would show its path to whoever made the pod.
"""

import hmac
import logging
import secrets

from slackwater_core.kube import Obj, names
from slackwater_core.kube.client import Kube, KubeError

PATH = "/webhook/quota"
KEYED_NAME = "ledger.quota.slackwater.io"
KEY_BYTES = 24

log = logging.getLogger(__name__)


class Registration:
    """The configuration is the only state, so every replica learns the key from it."""

    def __init__(self, kube: Kube, configuration: str) -> None:
        self._kube = kube
        self._path = f"{names.WEBHOOK_KINDS[1]}/{configuration}"
        self._key = ""
        self._was_forbidden = False
        self.has_been_read = False
        self.fails_closed_after_s: float | None = None  # the original's timeout, if its failurePolicy is Fail

    @property
    def is_active(self) -> bool:
        return bool(self._key)

    def is_key(self, given: str) -> bool:
        return self.is_active and hmac.compare_digest(given.encode(errors="replace"), self._key.encode())

    async def keep(self) -> None:
        try:
            found = await self._kube.get(self._path)
            webhooks = found.get("webhooks") or []
            original = _original(webhooks)
            fails_closed = original and original["failurePolicy"] == "Fail"
            self.fails_closed_after_s = original["timeoutSeconds"] if original and fails_closed else None
            key, changes = keyed_copy(webhooks, secrets.token_hex(KEY_BYTES))
            if changes:
                version = found["metadata"]["resourceVersion"]
                unchanged = {"op": "replace", "path": "/metadata/resourceVersion", "value": version}
                await self._kube.patch(self._path, [unchanged, *changes])
        except KubeError as error:
            if error.status == 409:  # another replica was first
                await self.keep()
                return
            if error.status not in (403, 404):
                raise
            if error.status == 403 and not self._was_forbidden:
                reason = f"refused pods will count as no demand, and preempt no borrower: {error}"
                log.warning("quota_webhook_unproven", extra={"fields": {"reason": reason}})
            key = ""
            self._was_forbidden = error.status == 403
        self._key = key
        self.has_been_read = True


def keyed_copy(webhooks: list[Obj], new_key: str) -> tuple[str, list[Obj]]:
    """The key, and the JSON patch after which the copy is as it should be. Without an original, none is."""
    at = next((at for at, one in enumerate(webhooks) if one["name"] == KEYED_NAME), None)
    original = _original(webhooks)
    if original is None:
        return "", [] if at is None else [{"op": "remove", "path": f"/webhooks/{at}"}]
    key = "" if at is None else _address(webhooks[at]).partition(f"{PATH}/")[2]
    key = key if len(key) == 2 * KEY_BYTES else new_key
    client = original["clientConfig"]
    address = f"{_address(original)}/{key}"
    keyed = {"url": address} if "url" in client else {"service": client["service"] | {"path": address}}
    wanted = original | {"name": KEYED_NAME, "failurePolicy": "Ignore", "clientConfig": client | keyed}
    if at is None:
        return key, [{"op": "add", "path": "/webhooks/-", "value": wanted}]
    return key, [] if webhooks[at] == wanted else [
        {"op": "replace", "path": f"/webhooks/{at}", "value": wanted}
    ]


def _original(webhooks: list[Obj]) -> Obj | None:
    return next((one for one in webhooks if _address(one).endswith(PATH) and _is_for_pods(one)), None)


def _address(webhook: Obj) -> str:
    client = webhook["clientConfig"]
    return str(client.get("url") or client["service"].get("path", ""))


def _is_for_pods(webhook: Obj) -> bool:
    return any("pods" in rule.get("resources", ()) for rule in webhook.get("rules") or ())
