"""The `[rules]` settings, and the rule for which orders count toward the co-purchase graph."""

from dataclasses import dataclass
from typing import Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from numpy.typing import NDArray


@dataclass(frozen=True)
class AggregationConfig:
    """An order counts toward the graph if its month is in the window and it passes `is_graph_order`."""

    time_zone: str = "UTC"  # of month boundaries, and of times without a UTC offset
    window_months: int = 24  # complete months in the graph, in addition to the current month
    max_items: int = 200  # an order with more distinct items adds no edges
    region_as_community: bool = False
    currency: str | None = None  # of offered prices; None selects the currency of most lines

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.time_zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f'time_zone "{self.time_zone}" is not a name like "Europe/Berlin"') from None
        if self.window_months < 1 or self.max_items < 2:
            raise ValueError("window_months must be at least 1, and max_items at least 2")

    @classmethod
    def from_fingerprint(cls, fingerprint: str) -> Self:
        """Return the settings that `fingerprint` names, with defaults for the rest."""
        time_zone, max_items, region_as_community = fingerprint.split()
        return cls(time_zone, max_items=int(max_items), region_as_community=region_as_community == "True")

    @property
    def normalized_currency(self) -> str | None:
        """`currency` in upper case, as order records store it."""
        return self.currency.upper() if self.currency else None

    @property
    def fingerprint(self) -> str:
        """The settings that stored aggregates depend on. Manifests store this text, and a change forces a rebuild."""
        return f"{self.time_zone} {self.max_items} {self.region_as_community}"

    def is_graph_order(self, distinct_item_count: int | NDArray[Any]) -> Any:
        """Return whether an order is small enough to add edges: a bool for an int, a mask for an array."""
        return distinct_item_count <= self.max_items

    def get_first_window_month(self, current_month: int) -> int:
        """Return the earliest month whose orders count toward the graph."""
        return current_month - self.window_months
