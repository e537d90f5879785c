"""`/webhook/quota`: admits pods against quota, and checks Quota objects.

Anyone on the network can call it, so only a call with the registration's key changes the ledger.
When it cannot decide it answers with an error, and the API server's failurePolicy takes over.
"""

import re
import time
from http import HTTPStatus

from slackwater_coordinator.kube.informers import Informers
from slackwater_coordinator.quota.effective_quota import objection
from slackwater_coordinator.quota.entries import POD
from slackwater_coordinator.quota.kube.claims import claim_of, levels_of
from slackwater_coordinator.quota.kube.paired_calls import PairedCalls
from slackwater_coordinator.quota.kube.status_writer import StatusWriter
from slackwater_coordinator.quota.kube.unauthenticated import UnauthenticatedAdmission
from slackwater_coordinator.quota.kube.webhook_auth import PATH, Registration
from slackwater_coordinator.quota.manager import QuotaManager
from slackwater_coordinator.settings import Settings
from slackwater_core.api.products import product_of
from slackwater_core.kube import Obj
from slackwater_core.kube.objects import pod_of
from slackwater_core.kube.pods import marks
from slackwater_core.service.admission_review import Request, Review, review_route, reviewed
from slackwater_core.service.routing import ApiError, Route

_STATIC = "kubernetes.io/config.mirror"  # it already runs, whatever we say
_POD_NAME = re.compile(r"[a-z0-9][-a-z0-9]{0,62}/[a-z0-9][-.a-z0-9]{0,252}")


class QuotaWebhook:
    def __init__(
        self,
        manager: QuotaManager,
        settings: Settings,
        cluster: tuple[Informers, StatusWriter] | None,
        registration: Registration | None,
    ) -> None:
        self._manager = manager
        self._settings = settings
        self._cluster = cluster
        self._registration = registration
        self._unproven = UnauthenticatedAdmission(manager)
        self._paired = PairedCalls(manager)

    def routes(self) -> list[Route]:
        async def quota(body: Review, key: str = "") -> Obj:
            request = body.request
            response = {"uid": body.request.uid, "allowed": True}
            if self._cluster:
                if not self._cluster[0].is_synced:
                    raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "the cluster is still being read")
                self._cluster[1].declare()
            given = request.object or {}
            try:
                if given.get("kind") == "Quota":
                    refusal = await self._quota(request, given)
                else:
                    refusal = await self._pod(request, given, key) if given else None
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                refusal = str(error) if isinstance(error, ValueError) else f"it is not a pod: {error!r:.200}"
            if refusal:
                response |= {
                    "allowed": False,
                    "status": {"code": 403, "reason": "Forbidden", "message": refusal},
                }
            return reviewed(response)

        return [review_route(quota, PATH), review_route(quota, f"{PATH}/{{key}}")]

    async def _quota(self, request: Request, quota: Obj) -> str | None:
        manager = self._manager
        if request.old_object and request.old_object.get("spec") == quota.get("spec"):
            return None
        product = product_of(quota)
        if exempt := next(filter(manager.usage.is_exempt, product.namespaces), None):
            return f"namespace {exempt} is exempt from quota"
        if any(one.name == product.name for one in self._settings.quotas):
            return f"the coordinator's settings already have a product {product.name}"
        if self._cluster:
            await self._cluster[1].measure()
        return objection(
            product, manager.products, manager.room.capacity, time.time(), manager.settings.lead_s
        )

    async def _pod(self, request: Request, given: Obj, key: str) -> str | None:
        manager = self._manager
        metadata = given["metadata"]
        if (
            not manager.products
            or request.sub_resource not in ("", "resize")
            or _STATIC in marks(given, "annotations")
        ):
            return None
        if self._cluster and not manager.room.capacity:
            await self._cluster[1].measure()
        metadata["namespace"] = metadata.get("namespace") or request.namespace or "default"
        metadata["name"] = metadata.get("name") or f"{metadata.get('generateName', '')}unnamed"
        # The status still tells of the size before, and of whether that was feasible.
        pod = pod_of(given | {"status": {}} if request.sub_resource else given)
        if not (
            _POD_NAME.fullmatch(pod.key) and (uid := pod.uid or request.uid).isprintable() and len(uid) < 128
        ):
            raise ValueError(f"{pod.key!r:.80} is not the name of a pod")
        if pod.is_leaving or not pod.holds_quota(time.time()):
            return None
        labels = await self._cluster[0].labels_of(pod.namespace) if self._cluster else {}
        claim = claim_of(
            pod, *levels_of(pod, labels, self._settings.kubernetes.migration_namespaces), time.time()
        )
        registration = self._registration
        if registration and not registration.has_been_read:
            await registration.keep()
        owner = pod.owner[-256:]
        if request.dry_run:
            refusal = await manager.admit(POD + uid, claim, owner, is_dry_run=True)
        elif not (registration and registration.is_active):
            refusal = await self._unproven.admit(POD + uid, claim, owner)
        elif registration.is_key(key):
            refusal = await self._paired.admit_copy(POD + uid, claim, owner)
        else:
            timeout_s = registration.fails_closed_after_s
            refusal = await self._paired.admit_original(POD + uid, claim, owner, timeout_s)
        return refusal.reason if refusal else None
