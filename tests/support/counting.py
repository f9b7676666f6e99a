"""Seeded order events, and a reference implementation of the aggregates that shares no code with the product."""

import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import combinations

START = datetime(2025, 1, 1, tzinfo=UTC)
CANCELLED_STATUSES = ("cancelled", "canceled", "refunded", "voided", "failed")


def generate_events(order_count, seed=0, item_count=40, day_count=400, first_order=0):
    """Return orders, some of which are later replaced, cancelled or refunded. No two versions tie."""
    rng = random.Random(seed)

    def generate_lines():
        item_numbers = [int(item_count * rng.random() ** 2) for _ in range(rng.randint(1, 6))]
        return [
            {
                "item_id": f"i{item}",
                "quantity": rng.choice([1, 1, 2, 3, 0.5]),
                "price": 1 + item % 7,
                "category": f"c{item % 5}",
                "tags": [f"t{item % 3}", f"t{item % 4}"],
            }
            for item in item_numbers
        ]

    events = []
    for number in range(first_order, first_order + order_count):
        time = START + timedelta(seconds=rng.randrange(day_count * 86_400))
        order = {"order_id": f"o{number}", "time": time.isoformat(), "lines": generate_lines()}
        order |= {"community": rng.choice("abc"), "region": rng.choice("NS")}
        events.append(order)
        later = (time + timedelta(hours=1)).isoformat()
        if (outcome := rng.random()) < 0.1:
            events.append(order | {"updated_at": later, "lines": generate_lines()})
        elif outcome < 0.15:
            events.append(
                {"order_id": order["order_id"], "time": order["time"], "updated_at": later, "status": "cancelled"}
            )
        if rng.random() < 0.1:
            refunded = [{"item_id": rng.choice(order["lines"])["item_id"], "quantity": rng.choice([1, 5])}]
            events.append({"refund_id": f"r{number}", "order_id": order["order_id"], "time": later, "lines": refunded})
    return events


def generate_corrections(events, seed=0):
    """Return at most one later event for each order or refund of `events`. None states a new `updated_at`."""
    rng, corrections = random.Random(seed), []
    for event in {(event["order_id"], event.get("refund_id")): event for event in events}.values():
        if "lines" not in event:
            continue
        if (outcome := rng.random()) < 0.4:
            extra_quantity = rng.randint(1, 1_000)
            lines = [line | {"quantity": line["quantity"] + extra_quantity} for line in event["lines"]]
            corrections.append(event | {"lines": lines})
        elif outcome < 0.5 and "refund_id" not in event:
            reason = rng.choice([{"test": True}, *({"status": status} for status in CANCELLED_STATUSES)])
            corrections.append({"order_id": event["order_id"], "time": event["time"], **reason})
    return corrections


def shuffle_with_duplicates(events, seed=0, duplicate_ratio=0.2):
    rng = random.Random(seed)
    shuffled = events + rng.choices(events, k=int(duplicate_ratio * len(events)))
    rng.shuffle(shuffled)
    return shuffled


def _is_cancellation(event):
    return "refund_id" not in event and (event.get("test") or event.get("status") in CANCELLED_STATUSES)


def _select_current_event(events):
    """Return the winner among the versions of one order, or of one refund. `events` are in order of arrival."""
    current, newest_time = None, ""
    for index, event in enumerate(events):
        time = event.get("updated_at", event["time"])
        if event in events[:index]:
            continue
        if _is_cancellation(event):
            is_winner = "updated_at" not in event or time >= newest_time
        elif current and _is_cancellation(current):
            is_winner = "updated_at" in event and time > newest_time
        else:
            is_winner = time >= newest_time
        if is_winner:
            current, newest_time = event, max(time, newest_time)
    return current


def iter_active_orders(events):
    """Yield the current version of each active order, with its lines net of refunds."""
    versions, refunds = defaultdict(list), defaultdict(lambda: defaultdict(list))
    for event in events:
        if "refund_id" not in event:
            versions[event["order_id"]].append(event)
        elif not event.get("test"):
            refunds[event["order_id"]][event["refund_id"]].append(event)
    for order_id, order_versions in versions.items():
        if _is_cancellation(order := _select_current_event(order_versions)):
            continue
        remaining_refund, net_lines = Counter(), []
        for refund in map(_select_current_event, refunds.get(order_id, {}).values()):
            for line in refund["lines"]:
                remaining_refund[line["item_id"]] += line.get("quantity", 1)
        for line in order["lines"]:
            refunded = min(remaining_refund[line["item_id"]], line.get("quantity", 1))
            remaining_refund[line["item_id"]] -= refunded
            if quantity := line.get("quantity", 1) - refunded:
                net_lines.append(line | {"quantity": quantity})
        if net_lines:
            yield order, net_lines


def compute_expected_counts(events):
    """Return the order count of each edge, and each table of monthly totals as {keys: (units, orders)}."""
    edges, units, orders = Counter(), defaultdict(Counter), defaultdict(Counter)
    for order, lines in iter_active_orders(events):
        edges.update(combinations(sorted({line["item_id"] for line in lines}), 2))
        month = int(order["time"][:4]) * 12 + int(order["time"][5:7]) - 1
        community, region, groups = order.get("community", "unknown"), order.get("region", "unknown"), set()
        for line in lines:
            for name, *keys in [
                ("community", community),
                ("region_item", region, line["item_id"]),
                ("region_category", region, line.get("category", "unknown")),
                *(("community_tag", community, tag) for tag in set(line.get("tags", []))),
            ]:
                units[name][month, *keys] += line["quantity"]
                groups.add((name, (month, *keys)))
        for name, keys in groups:
            orders[name][keys] += 1
    totals = {name: {keys: (sold, orders[name][keys]) for keys, sold in units[name].items()} for name in _TOTALS}
    return {"edges": dict(edges), **totals}


def read_counts(snapshot):
    """Return the aggregates of `snapshot` in the form of `compute_expected_counts`."""
    totals = {name: {row[:-2]: row[-2:] for row in snapshot.read_totals(name).iter_rows()} for name in _TOTALS}
    return {"edges": {(a, b): orders for a, b, orders in snapshot.graph.to_table().iter_rows()}, **totals}


_TOTALS = ("community", "region_item", "region_category", "community_tag")
