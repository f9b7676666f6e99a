"""Routes for merchants: trend and demand forecasts, the monthly totals behind them, regions and alerts."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import msgspec
import polars as pl
from litestar import get
from litestar.handlers import HTTPRouteHandler
from litestar.params import QueryParameter

from cobuy.alerts.alert import Alert
from cobuy.http.routes.lookups import require_serve_role
from cobuy.runtime.shop import ShopContext
from cobuy.service.service import Service
from streams.common.time import format_month_column

MAX_PAGE_ROWS = 10_000
FilterValues = Annotated[list[str] | None, QueryParameter(max_items=1_000, description="Any of these; repeatable")]
PageLimit = Annotated[int, QueryParameter(ge=1, le=MAX_PAGE_ROWS)]
PageOffset = Annotated[int, QueryParameter(ge=0, le=1 << 31)]
type Filters = dict[str, list[str] | None]  # the accepted values by column; None accepts every value


class Rows(msgspec.Struct):
    rows: list[dict[str, Any]]


class Forecast(Rows):
    total: int  # the number of rows that pass the filters
    release: str | None
    month: str | None
    notes: list[str]
    choices: dict[str, list[str]]  # each filter's possible values, by units descending


def create_forecast_handlers(service: Service) -> list[HTTPRouteHandler]:
    trend_pager = _ForecastPager(service, "trends", "score", "recent_units", ["community"])
    demand_pager = _ForecastPager(service, "demand", "units", "units", ["region", "category"])

    @get("/v1/trends", operation_id="V1TrendsTrends", summary="Trends")
    async def get_trends(
        community: FilterValues = None, tag: FilterValues = None, limit: PageLimit = 100, offset: PageOffset = 0
    ) -> Forecast:
        """List each tag's probability of entering a community's top list, highest first."""
        return await asyncio.to_thread(trend_pager.get_page, {"community": community, "tag": tag}, limit, offset)

    @get("/v1/demand", operation_id="V1DemandDemand", summary="Demand")
    async def get_demand(
        region: FilterValues = None, category: FilterValues = None, limit: PageLimit = 100, offset: PageOffset = 0
    ) -> Forecast:
        """List the expected units by region and category, with an 80% interval, highest first."""
        return await asyncio.to_thread(demand_pager.get_page, {"region": region, "category": category}, limit, offset)

    @get("/v1/trends/history", operation_id="V1TrendsHistoryTrendHistory", summary="TrendHistory")
    async def get_trend_history(community: FilterValues = None, tag: FilterValues = None) -> Rows:
        """List monthly units and orders, summed over each column that has no filter."""
        totals = await service.queries.get_or_compute(_read_totals, "community_tag")
        return await asyncio.to_thread(_sum_by_month, totals, {"community": community, "tag": tag})

    @get("/v1/demand/history", operation_id="V1DemandHistoryDemandHistory", summary="DemandHistory")
    async def get_demand_history(region: FilterValues = None, category: FilterValues = None) -> Rows:
        """List monthly units and orders, summed over each column that has no filter."""
        totals = await service.queries.get_or_compute(_read_totals, "region_category")
        return await asyncio.to_thread(_sum_by_month, totals, {"region": region, "category": category})

    @get("/v1/regions", operation_id="V1RegionsRegions", summary="Regions")
    async def list_regions() -> Rows:
        """List the regions that have coordinates."""
        return Rows((await service.queries.get_or_compute(_read_regions)).to_dicts())

    @get("/v1/alerts", operation_id="V1AlertsAlerts", summary="Alerts")
    async def list_alerts(limit: Annotated[int, QueryParameter(ge=1, le=1_000)] = 50) -> list[Alert]:
        """List the raised alerts, newest first."""
        return service.alerts.list_recent(limit) if service.alerts else []

    return [get_trends, get_demand, get_trend_history, get_demand_history, list_regions, list_alerts]


class _SortedForecast(NamedTuple):
    release_id: str
    table: pl.DataFrame
    choices: dict[str, list[str]]


@dataclass
class _ForecastPager:
    """Returns pages of one job's live forecast, which it sorts once for each release."""

    service: Service
    job_name: str
    sort_column: str
    units_column: str  # its sums order the values of each choice column
    choice_columns: list[str]
    _cached: _SortedForecast | None = None

    def get_page(self, filters: Filters, limit: int, offset: int) -> Forecast:
        require_serve_role(self.service)
        if (release := self.service.poller.releases.get(self.job_name)) is None:
            return Forecast([], 0, None, None, [], {})
        model, forecast = release.model, self._cached
        if forecast is None or forecast.release_id != release.id:
            table = model.tables[self.job_name].sort(self.sort_column, descending=True, maintain_order=True)
            choices = {column: self._list_choices(table, column) for column in self.choice_columns}
            forecast = self._cached = _SortedForecast(release.id, table, choices)
        matches = _filter_rows(forecast.table, filters)
        rows = matches.slice(offset, limit).to_dicts()
        return Forecast(rows, len(matches), release.id, model.metadata["month"], model.notes, forecast.choices)

    def _list_choices(self, table: pl.DataFrame, column: str) -> list[str]:
        sums = table.group_by(column).agg(pl.col(self.units_column).sum())
        return sums.sort(self.units_column, column, descending=[True, False])[column].to_list()


def _sum_by_month(totals: pl.DataFrame, filters: Filters) -> Rows:
    keys = ["month", *(column for column, values in filters.items() if values)]
    sums = _filter_rows(totals, filters).group_by(keys).agg(pl.col("units", "orders").sum()).sort(keys)
    return Rows(sums.with_columns(format_month_column(pl.col("month"))).to_dicts())


def _filter_rows(table: pl.DataFrame, filters: Filters) -> pl.DataFrame:
    return table.filter(True, *(pl.col(column).is_in(values) for column, values in filters.items() if values))


def _read_totals(shop: ShopContext, totals_name: str) -> pl.DataFrame:
    return shop.load_snapshot().read_totals(totals_name)


def _read_regions(shop: ShopContext) -> pl.DataFrame:
    return shop.load_snapshot(require_all_shards=False).regions
