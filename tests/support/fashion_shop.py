"""A seeded fashion shop with variants, planted complements, shoppers who keep to one size, and fees."""

import random
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import polars as pl


class Product(NamedTuple):
    price: float
    sizes: tuple[str, ...] = ()
    colors: tuple[str, ...] = ()


class Variant(NamedTuple):
    product: str
    size: str | None
    color: str | None

    @property
    def variant_title(self):
        return " / ".join(filter(None, (self.size, self.color))) or None

    @property
    def title(self):
        return " - ".join(filter(None, (self.product, self.variant_title)))


class Fee(NamedTuple):
    price: float
    probability: float  # of being in an order
    reason: str  # the expected `non_merchandise_reason`


SIZES, SIZE_WEIGHTS = ("XS", "S", "M", "L", "XL"), (1, 3, 4, 3, 1)
UNRELATED_PRODUCT = "Shoe Polish"  # cheap, and bought independently of the other products
PRODUCTS = {
    "Wool Blazer": Product(180, SIZES, ("Navy", "Gray")),
    "Wool Trousers": Product(95, SIZES, ("Navy", "Gray")),
    "Chinos": Product(68, SIZES, ("Khaki", "Olive", "Navy")),
    "Leather Belt": Product(35, SIZES),
    "Silk Tie": Product(40, (), ("Red", "Navy", "Green")),
    "Oxford Shirt": Product(55, SIZES, ("White", "Blue", "Pink")),
    "Oxford Shirt - Slim Fit": Product(58, SIZES, ("White", "Blue")),
    "Cufflinks": Product(45),
    "Running Shorts": Product(30, SIZES, ("Black", "Blue")),
    "Running Tee": Product(28, SIZES, ("Black", "White", "Red")),
    "Linen Dress": Product(85, SIZES, ("White", "Olive")),
    "Straw Hat": Product(32),
    "Parka": Product(210, SIZES, ("Black", "Olive")),
    "Knit Scarf": Product(38, (), ("Gray", "Red")),
    "Jeans": Product(75, SIZES, ("Blue", "Black")),
    "Hoodie": Product(60, SIZES, ("Gray", "Black", "Green")),
    "Cardigan": Product(72, SIZES, ("Gray", "Pink")),
    "Pajamas": Product(48, SIZES),
    "Socks": Product(12, (), ("Black", "White", "Navy")),
    "Tote Bag": Product(18),
    "Umbrella": Product(24),
    UNRELATED_PRODUCT: Product(8),
}
COMPLEMENTS = {  # an order that starts with the key has the value with COMPLEMENT_PROBABILITY
    "Wool Blazer": "Wool Trousers",
    "Chinos": "Leather Belt",
    "Silk Tie": "Oxford Shirt",
    "Oxford Shirt - Slim Fit": "Cufflinks",
    "Running Shorts": "Running Tee",
    "Linen Dress": "Straw Hat",
    "Parka": "Knit Scarf",
    "Jeans": "Hoodie",
}
FEES = {
    "Shipping": Fee(7, 1, "shipping"),
    "Route Package Protection - $1.55": Fee(1.55, 0.6, "protection"),
    "Tip": Fee(3, 0.2, "tip"),
    "Gift Card - $25.00": Fee(25, 0.15, "gift card"),
    "Silk scrunchie": Fee(0, 0.4, "always free"),
}
COMPLEMENT_PROBABILITY = 0.5
RANDOM_PRODUCT_PROBABILITY = 0.3
UNRELATED_PRODUCT_PROBABILITY = 0.08
OTHER_SIZE_PROBABILITY = 0.05  # of a line, as for a present
VENDOR = "Acme"
START_TIME, DURATION = datetime(2026, 1, 1, tzinfo=UTC), timedelta(days=180)


def get_sku(product, size=None, color=None):
    """An omitted `size` or `color` is the product's first, if it has any."""
    sizes, colors = PRODUCTS[product].sizes or (None,), PRODUCTS[product].colors or (None,)
    parts = (product.replace(" - ", " "), size or sizes[0], color or colors[0])
    return "-".join(filter(None, parts)).replace(" ", "-").upper()


VARIANTS = {
    get_sku(name, size, color): Variant(name, size, color)
    for name, product in PRODUCTS.items()
    for size in product.sizes or (None,)
    for color in product.colors or (None,)
}


def generate_lines(order_count=3_000, seed=0):
    """Return one row per line, for `encode_order_events`. A product without variants, or a fee, has no `product_id`."""
    rng, rows = random.Random(seed), []
    for number in range(order_count):
        order = {"order_id": str(5_000_000 + number), "time": START_TIME + DURATION * number // order_count}
        for sku in _sample_skus(rng):
            variant = VARIANTS[sku]
            line = {"item_id": sku, "title": variant.title, "price": float(PRODUCTS[variant.product].price)}
            product_id = variant.product if variant.variant_title else None
            rows.append(order | line | {"product_id": product_id, "variant_title": variant.variant_title})
        rows += [
            order | {"item_id": title, "title": title, "price": float(fee.price)}
            for title, fee in FEES.items()
            if rng.random() < fee.probability
        ]
    lines = pl.DataFrame(rows, infer_schema_length=None)
    return lines.with_columns(pl.col("time").dt.truncate("1s"), quantity=1, merchant=pl.lit(VENDOR))


def generate_export(order_count=3_000, seed=0):
    """Return the orders of `generate_lines` with the columns of Shopify's export. Fees have no SKU."""
    is_first_row, is_merchandise = pl.col("order_id").is_first_distinct(), pl.col("item_id").is_in(list(VARIANTS))
    columns = {
        "Name": pl.format("#{}", pl.col("order_id").rle_id() + 1_001),
        "Financial Status": pl.when(is_first_row).then(pl.lit("paid")),
        "Currency": pl.when(is_first_row).then(pl.lit("USD")),
        "Created at": pl.col("time").dt.strftime("%Y-%m-%d %H:%M:%S %z"),
        "Lineitem quantity": "quantity",
        "Lineitem name": "title",
        "Lineitem price": "price",
        "Lineitem sku": pl.when(is_merchandise).then("item_id"),
        "Lineitem requires shipping": is_merchandise,
        "Lineitem taxable": is_merchandise,
        "Vendor": "merchant",
        "Id": pl.when(is_first_row).then("order_id"),
    }
    return generate_lines(order_count, seed).select(**columns)


def _sample_skus(rng):
    """Return the merchandise of one order."""
    candidates = [name for name in PRODUCTS if name != UNRELATED_PRODUCT]
    names = [rng.choice(candidates)]
    if names[0] in COMPLEMENTS and rng.random() < COMPLEMENT_PROBABILITY:
        names.append(COMPLEMENTS[names[0]])
    if rng.random() < RANDOM_PRODUCT_PROBABILITY:
        names.append(rng.choice(candidates))
    if rng.random() < UNRELATED_PRODUCT_PROBABILITY:
        names.append(UNRELATED_PRODUCT)
    shopper_size, skus = rng.choices(SIZES, SIZE_WEIGHTS)[0], []
    for name in dict.fromkeys(names):
        product = PRODUCTS[name]
        size = rng.choice(SIZES) if rng.random() < OTHER_SIZE_PROBABILITY else shopper_size
        skus.append(get_sku(name, size if product.sizes else None, rng.choice(product.colors or (None,))))
    return skus
