"""Routes for probes, metrics and status. Every service has them, whatever its roles."""

from typing import Literal

import msgspec
from litestar import Response, get
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromQuery
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from cobuy.http.auth import Access
from cobuy.operations.status import Counts, JobStatus
from cobuy.service.service import Service
from cobuy.serving.recent_orders import RecentOrder
from streams.common.health import HealthProblem


class Status(Counts, frozen=True, kw_only=True):
    currency: str | None
    roles: list[str]
    ready: bool
    problems: list[HealthProblem]
    recent_orders: list[RecentOrder]
    jobs: dict[str, JobStatus]


def create_health_handlers(service: Service) -> list[HTTPRouteHandler]:
    @get("/healthz", operation_id="HealthzHealthz", summary="Healthz", access=Access.PUBLIC, media_type="text/plain")
    async def check_liveness() -> Response[str]:
        """Return 503 if a loop has stopped making progress, in which case the service should be restarted."""
        return Response("stuck\n", status_code=503) if service.is_stuck else Response("ok\n")

    @get("/readyz", operation_id="ReadyzReadyz", summary="Readyz", access=Access.PUBLIC, media_type="text/plain")
    async def check_readiness(only: FromQuery[Literal["lookups"] | None] = None) -> Response[str]:
        """Return 503 during startup, a crash loop, a stuck partition or a full disk.

        With `only=lookups`, for load balancers: return 200 whenever this service can answer lookups.
        """
        if only:
            problems, is_ready = [], service.lookups is not None and service.lookups.is_ready
        else:
            problems, is_ready = service.get_problems(), service.is_ready
        if is_ready and not problems:
            return Response("ready\n")
        reasons = "".join(f"{problem.kind} in {problem.component}\n" for problem in problems)
        return Response(f"not ready\n{reasons}", status_code=503)

    @get("/metrics", operation_id="MetricsMetrics", summary="Metrics", access=Access.PUBLIC, media_type="text/plain")
    async def get_metrics() -> Response[bytes]:
        """Return Prometheus metrics. They contain no ids, titles or tags."""
        return Response(await service.render_metrics(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    @get("/v1/status", operation_id="V1StatusStatus", summary="Status")
    async def get_status() -> Status:
        """Return order counts, health problems, the most recent orders and each job's live release."""
        counts = await service.queries.get_counts()
        instance = service.lookups.instance if service.lookups else None
        return Status(
            **msgspec.structs.asdict(counts),
            currency=instance.recommender.currency if instance else None,
            roles=sorted(service.settings.roles),
            ready=service.is_ready,
            problems=service.get_problems(),
            recent_orders=instance.recent_orders if instance else [],
            jobs=service.poller.statuses,
        )

    return [check_liveness, check_readiness, get_metrics, get_status]
