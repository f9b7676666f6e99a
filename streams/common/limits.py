"""Input limits, and the fixed-point scales of stored numbers."""

QUANTITY_SCALE = 1_000  # stored quantities are thousandths of a unit
MONEY_SCALE = 10_000  # stored amounts are ten-thousandths of a major currency unit

MAX_ID_LENGTH = 256  # characters; also applies to communities, regions, categories, tags and merchants
MAX_TITLE_LENGTH = 10_000
MAX_URL_LENGTH = 2_048
MAX_TAGS = 250  # per line or item
MAX_OPTIONS = 20  # per item
MAX_LINES = 10_000  # per order or refund
MAX_QUANTITY = 100_000_000
MAX_PRICE = 100_000_000_000
MAX_RELATED_ITEMS = 1_000  # pinned or blocked items, per item
FIRST_YEAR, LAST_YEAR = 1971, 2199
MAX_RECORD_BYTES = 4 << 20  # one order with its refunds
MAX_BODY_BYTES = 16 << 20
MAX_REQUEST_RECORDS = 50_000  # orders or item updates per request
MAX_CART_ITEMS = 500
MAX_LIMIT = 200  # items per bundle
