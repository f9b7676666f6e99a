"""For any event sequence, a recommender that the update loader feeds equals one rebuilt from the snapshot."""

import random
from datetime import timedelta

import msgspec
import pytest

from cobuy.config.settings import load_settings
from cobuy.runtime.ingest_ipc import serve_ingest_socket
from cobuy.serving.update_loader import UpdateLoader
from index.browsing import build_neighborhood, search_items
from index.recommender import Recommender, build_vector_index
from index.schema import CartRequest
from streams.common.config import AggregationConfig
from streams.schema.items import ItemUpdate
from streams.schema.rules import ItemMatch, MerchandisingRule
from tests.support.shops import encode_events, make_order, open_ingest_client
from tests.support.synthetic_shop import BRANDS, COURSES, START_TIME, build_line, train_release

RULES = AggregationConfig(window_months=2, max_items=6)
# The release knows all of these but the last ones.
LINES = [build_line(meal, course, brand) for meal in range(3) for course in COURSES for brand in BRANDS]
LINES += [{"item_id": f"new {number}", "title": f"acme side {number}"} for number in range(6)]
ITEM_IDS = [line["item_id"] for line in LINES]
FIELD_VALUES = {
    "title": ["green tea", "acme main", "Shipping"],
    "category": ["drink", "gifts"],
    "merchant": ["north", "merchant 1"],
    "tags": [[], ["acme", "loose"]],
    "price": [0, 0.01, 2.5, 300],
    "product_id": ["shirt", "tie", "belt"],
}
UPDATE_VALUES = {
    "available": [False, True],
    "never_offer": [False, True],
    "brand": ["Acme", "Bolt"],
    "options": [{"size": "M"}, {"size": "L"}],
}
MATCHES = [
    ItemMatch(items=(*ITEM_IDS[::8], "UNSOLD")),
    ItemMatch(products=("Shirt", "tie")),
    ItemMatch(categories=("Gifts",)),
    ItemMatch(tags=("acme",)),
    ItemMatch(brands=("acme",)),
    ItemMatch(merchants=("north", "merchant 1"), min_price=2),
    ItemMatch(max_price=6),
]
REQUEST_OPTIONS = [
    {},
    {"limit": 40},
    {"region": "east"},
    {"threshold": 14},
    {"categories": ["drink", "gifts"], "limit": 3},
    {"tags": ["acme", "tea"], "max_price": 6},
    {"merchants": ["merchant 1"], "new_categories_only": True},
]


class EventGenerator:
    """Each `make_` method returns an order event, an ItemUpdate or a rule id with its rule.

    Times are whole days, so that many are equal.
    """

    def __init__(self, seed):
        self.rng, self.orders, self.day, self.event_count = random.Random(seed), [], 30, 0

    def generate_events(self, count):
        weights = {
            self.make_order: 10,
            self.make_late_order: 2,
            self.make_oversized_order: 0.5,
            self.make_repeated_order: 2,
            self.make_version: 2,
            self.make_cancellation: 3,
            self.make_refund: 1.5,
            self.make_item_update: 3,
            self.make_rule: 1.5,
        }
        for make_event in self.rng.choices(list(weights), list(weights.values()), k=count):
            self.event_count += 1
            yield make_event() if self.orders else self.make_order()

    def make_order(self, age_days=0, line_count=None):
        self.day += self.rng.choice([0, 0, 1, 2])
        time = (START_TIME + timedelta(days=self.day - age_days)).isoformat()
        lines, region = self.sample_lines(line_count), self.rng.choice(["east", "west", None])
        self.orders.append(make_order(str(self.rng.randrange(10**6)), *lines, time=time, region=region))
        return self.orders[-1]

    def make_late_order(self):
        return self.make_order(age_days=self.rng.choice([1, 5, 40, 2_000]))

    def make_oversized_order(self):
        return self.make_order(line_count=3 * RULES.max_items)

    def make_repeated_order(self):
        self.orders.append(self.orders[-1] | {"order_id": f"repeat {self.event_count}"})
        return self.orders[-1]

    def make_version(self):
        order = self.sample_order()
        recategorized = [line | {"category": "gifts"} for line in order["lines"]]
        return order | {"lines": self.rng.choice([self.sample_lines(), recategorized, order["lines"][::-1]])}

    def make_cancellation(self):
        return self.sample_order() | {"status": "cancelled"}

    def make_refund(self):
        order = self.sample_order()
        return order | {"refund_id": self.event_count, "lines": [{"item_id": order["lines"][0]["item_id"]}]}

    def make_item_update(self):
        related_ids = [[], self.rng.sample(ITEM_IDS, 2)]
        fields = self.sample_fields(FIELD_VALUES | UPDATE_VALUES | {"pinned": related_ids, "blocked": related_ids}, 0.2)
        removable_names = ("title", "tags", "price", "never_offer", "pinned", "product_id")
        if names := [name for name in removable_names if name not in fields]:
            fields |= self.sample_fields({"unset": [names, names[:1]]}, 0.4)
        return ItemUpdate(self.rng.choice([*ITEM_IDS[::4], "unsold"]), **fields)

    def make_rule(self):
        action, factor = self.rng.choice([("block", None), ("pin", None), ("boost", 0.25), ("boost", 8)])
        conditions = self.sample_fields({"cart": MATCHES, "regions": [("EAST",)], "ends_at": [START_TIME]}, 0.25)
        rule = MerchandisingRule(action, self.rng.choice(MATCHES), factor, **conditions)
        return str(self.rng.randrange(4)), rule if self.rng.random() < 0.7 else None

    def sample_order(self):
        order = self.rng.choice(self.orders[-self.rng.choice([3, 1_000]) :])
        return order | {"updated_at": (START_TIME + timedelta(days=330, seconds=self.event_count)).isoformat()}

    def sample_lines(self, count=None):
        lines = self.rng.choices(LINES, k=count or self.rng.randint(1, 4))
        return [
            (line if self.rng.random() < 0.8 else {"item_id": line["item_id"]})
            | self.sample_fields(FIELD_VALUES | {"quantity": [-1, 2]}, 0.06)
            for line in lines
        ]

    def sample_fields(self, values, probability):
        return {name: self.rng.choice(choices) for name, choices in values.items() if self.rng.random() < probability}


def write_events(client, events):
    events = list(events)
    orders = [event for event in events if isinstance(event, dict)]
    client.write_orders(encode_events(orders), "test")
    client.write_item_updates([event for event in events if isinstance(event, ItemUpdate)])
    for rule_id, rule in (event for event in events if isinstance(event, tuple)):
        client.write_rule(rule_id, rule)


def load_recommender(settings, release):
    loader = UpdateLoader(settings)
    return loader, Recommender(loader.load_snapshot()[0], settings.bundles, release, build_vector_index(release, "cpu"))


def apply_updates(loader, recommender, rng):
    """Do what a serving instance does, in batches of random size, until the feed is empty."""
    while True:
        result = loader.load_batch(rng.choice([1, 7, 1_000]))
        recommender.state.rule_engine.update_rules(result.rule_updates)
        if result.batch is None:
            break
        assert not result.needs_reload
        recommender.apply_update(result.batch)
    if recommender.state.needs_compaction or recommender.state.generator.is_stale:
        recommender.state.prepare_compaction()()


def iter_replies(recommender):
    """Yield a label and a reply for each kind of lookup."""
    for index, item_id in enumerate([*ITEM_IDS, "unsold"]):
        yield item_id, recommender.item_cache.get_reply(item_id)
        for cart in ([item_id], [item_id, ITEM_IDS[index - 5], "unknown"]):
            request = CartRequest(cart, **REQUEST_OPTIONS[(index + len(cart)) % len(REQUEST_OPTIONS)])
            yield request, recommender.recommend_items(request)
    for options in REQUEST_OPTIONS:
        yield options, recommender.recommend_items(CartRequest([], **options))
    for text in ("", "tea", "new 1"):
        yield f"search for {text}", search_items(recommender, text, 50)
    yield "neighborhood", build_neighborhood(recommender, ITEM_IDS[:2], 5)


def add_score_tolerance(value):
    """Let the scores in built-in `value` differ by float rounding."""
    if isinstance(value, dict):
        return {
            name: pytest.approx(field, abs=1e-5) if name == "score" else add_score_tolerance(field)
            for name, field in value.items()
        }
    return list(map(add_score_tolerance, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("has_ranker", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_live_and_rebuilt_recommenders_agree_in_every_reply_field(tmp_path, monkeypatch, seed, has_ranker):
    monkeypatch.setattr("cobuy.serving.update_loader.IDLE_POLL_TIMEOUT_SECONDS", 0)
    settings = load_settings(data=tmp_path).model_copy(update={"rules": RULES})
    generator, release = EventGenerator(seed), train_release() if has_ranker else None
    with open_ingest_client(tmp_path, RULES) as (client, _), serve_ingest_socket(tmp_path, client.writer):
        write_events(client, generator.generate_events([0, 8, 60][seed % 3]))
        loader, live = load_recommender(settings, release)
        for event_count in (3, 6, 15, 60, 2, 120, 4):
            write_events(client, generator.generate_events(event_count))
            apply_updates(loader, live, generator.rng)
            _, rebuilt = load_recommender(settings, release)
            for (label, reply), (_, expected) in zip(iter_replies(live), iter_replies(rebuilt), strict=True):
                assert msgspec.to_builtins(reply) == add_score_tolerance(msgspec.to_builtins(expected)), label
