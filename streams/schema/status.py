"""The statuses and flags that cancel an order, whether they come from an event, a table or a platform."""

import re

TEST_FLAG_VALUES = (True, "true", "True", "TRUE", "1")  # mark a test order; True equals 1
_CANCELLED_STATUSES = (
    "cancell?ed([^a-z].*)?",  # also with a reason, as in "cancelled by customer"
    "void(ed)?",
    "(fully.)?refunded",
    "(payment.)?(failed|declined|expired)",
)
# Matches a stripped, lower-case status, in Python and in polars. WooCommerce stores its statuses with "wc-".
CANCELLED_STATUS_PATTERN = rf"^(wc-)?({'|'.join(_CANCELLED_STATUSES)})$"
_match_cancelled_status = re.compile(CANCELLED_STATUS_PATTERN).match


def is_cancelled_status(status: str | None) -> bool:
    """Return whether `status` cancels its order."""
    return status is not None and _match_cancelled_status(status.strip().lower()) is not None
