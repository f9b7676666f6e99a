"""Measure what merchandising rules cost in CPU time, on a shop's own catalog and newest carts.

    python -m benchmarks.rules --data DIR

The rules exist only in this process. Rounds with and without them alternate on one recommender.
"""

import argparse
import random
import time
from collections import defaultdict
from pathlib import Path
from statistics import median, quantiles

import msgspec

from benchmarks import report
from cobuy.config.settings import load_settings
from cobuy.runtime.shop import ShopContext
from index.schema import CartRequest
from streams.common.limits import MONEY_SCALE
from streams.schema.rules import ItemMatch, MerchandisingRule
from tests.support.recommenders import build_recommender, update_item

CART_COUNT, ROUND_COUNT, UPDATE_COUNT = 500, 5, 50
REGIONS = [f"region {number}" for number in range(10)]


def generate_rules(catalog, carts, rule_count, rng):
    """Return 30% blocks, 60% boosts and 10% pins. About half have a cart condition, and a fifth name a region.

    Labels are those of items in `carts`, so that the rules match what is bought, and their conditions are often met.
    """
    ordered_ids = [item_id for cart in carts for item_id in cart]
    rows = {row["item_id"]: row for row in catalog.filter(catalog["item_id"].is_in(ordered_ids)).iter_rows(named=True)}

    def sample_match(kinds):
        row = rows[rng.choice(ordered_ids)]
        price = (row["price"] or 0) / MONEY_SCALE
        matches = {
            "items": ItemMatch(items=tuple(rng.sample(ordered_ids, 5))),
            "category": row["category"] and ItemMatch(categories=(row["category"],)),
            "merchant": row["merchant"] and ItemMatch(merchants=(row["merchant"],), max_price=price),
            "tag": row["tags"] and ItemMatch(tags=(rng.choice(row["tags"]),)),
            "price": ItemMatch(min_price=0.9 * price, max_price=1.1 * price),
        }
        return matches[rng.choice(kinds)] or matches["items"]

    rules = {}
    for number in range(rule_count):
        action = ("block", "boost", "boost", "block", "boost", "boost", "block", "boost", "boost", "pin")[number % 10]
        # Broad blocks would leave little to offer, and unconditional pins would leave nothing to rank.
        kinds = ["items", "category", *(["merchant", "tag", "price"] if action == "boost" else [])]
        rules[f"rule-{number}"] = MerchandisingRule(
            action,
            sample_match(["items"] if action == "pin" else kinds),
            rng.choice([0.5, 1.5, 2, 4]) if action == "boost" else None,
            sample_match(["items", "category"]) if action == "pin" or rng.random() < 0.45 else None,
            (rng.choice(REGIONS),) if rng.random() < 0.2 else None,
        )
    return rules


def measure_microseconds(function, *arguments, **options):
    start_time = time.thread_time_ns()
    function(*arguments, **options)
    return (time.thread_time_ns() - start_time) / 1_000


def measure_lookups(recommender, rules, carts, rng):
    """Return a row for each kind of request. A request's time includes encoding, and is its minimum over the rounds."""
    requests = {
        "one item": [CartRequest(cart[:1]) for cart in carts],
        "cart": [CartRequest(cart) for cart in carts],
        "cart with a region": [CartRequest(cart, region=rng.choice(REGIONS)) for cart in carts],
        "cart with a threshold": [CartRequest(cart, subtotal=45, threshold=50) for cart in carts],
    }

    def look_up_cart(request):
        return msgspec.json.encode(recommender.recommend_items(request))

    rounds = defaultdict(list)
    for has_rules in (False, True) * ROUND_COUNT:
        recommender.state.rule_engine.update_rules(rules if has_rules else dict.fromkeys(rules))
        for kind, batch in requests.items():
            rounds[kind, has_rules].append([measure_microseconds(look_up_cart, request) for request in batch])
    rows = []
    for kind in requests:
        before, after = ([*map(min, *rounds[kind, has_rules], strict=True)] for has_rules in (False, True))
        rows.append(
            {
                "request": kind,
                "median without": median(before),
                "median with": median(after),
                "slowdown": f"{median(after) / median(before) - 1:.0%}",
                "p99 without": quantiles(before, n=100)[-1],
                "p99 with": quantiles(after, n=100)[-1],
            }
        )
    return rows


def measure_updates(recommender, rules, carts):
    """Return a row for each kind of change. Only the rule engine's share of an item update is timed."""
    engine, update_times = recommender.state.rule_engine, []
    engine.update_rules(dict.fromkeys(rules))
    times = {"load all rules": [measure_microseconds(engine.update_rules, rules)]}
    times["add one rule"] = [
        measure_microseconds(engine.update_rules, {"added": MerchandisingRule("block", ItemMatch(min_price=price))})
        for price in range(100, 110)
    ]
    update_items = engine.update_items
    engine.update_items = lambda items: update_times.append(measure_microseconds(update_items, items))
    for number, cart in enumerate(carts[:UPDATE_COUNT]):
        update_item(recommender, cart[0], price=1 + number)
    times["change one item's price"] = update_times
    return [{"change": change, "median": median(values)} for change, values in times.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="the shop's data directory")
    parser.add_argument("--rules", type=int, default=200, help="the number of rules")
    options, rng = parser.parse_args(), random.Random(0)
    shop = ShopContext(load_settings(data=options.data))
    snapshot = shop.load_snapshot()
    recommender = build_recommender(snapshot, shop.registry.load_live_release("bundles"), shop.settings.bundles)
    lines = snapshot.line_reader.read_newest(50 * CART_COUNT, ("order_id", "time", "item_id"))
    carts = lines.group_by("order_id", maintain_order=True).agg("item_id")["item_id"].list.head(10)
    carts = carts.tail(CART_COUNT).to_list()
    rules = generate_rules(snapshot.catalog, carts, options.rules, rng)
    title = f"{len(rules)} rules, {len(snapshot.catalog):,} items, release {recommender.release_id}"
    report.print_table(f"Lookups in CPU microseconds: {title}", measure_lookups(recommender, rules, carts, rng))
    report.print_table("Changes in CPU microseconds", measure_updates(recommender, rules, carts))


if __name__ == "__main__":
    main()
