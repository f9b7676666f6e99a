import re
from collections import Counter

import numpy as np
import pytest

from models.bundles.config import BundleConfig
from tests.support.recommenders import apply_orders, build_trained_recommender, request_bundle
from tests.support.synthetic_shop import generate_orders


@pytest.mark.parametrize("history_lines", [1_000, 1_000_000])
def test_every_reason_is_true_of_the_active_orders(history_lines):
    recommender, rng = build_trained_recommender(BundleConfig(history_lines)), np.random.default_rng(0)
    orders = generate_orders(1_600)
    ids_by_title = {line["title"]: line["item_id"] for order in orders for line in order["lines"]}
    baskets = {order["order_id"]: {line["item_id"] for line in order["lines"]} for order in orders}
    item_ids = sorted(ids_by_title.values())
    changes = {str(n): rng.choice(item_ids, n % 4, replace=False).tolist() for n in range(1_500, 1_700)}
    apply_orders(recommender, changes)
    baskets |= {order_id: set(basket) for order_id, basket in changes.items()}
    item_orders = {item_id: {key for key, basket in baskets.items() if item_id in basket} for item_id in item_ids}
    reason_counts = Counter()
    for cart_size in [1, 2, 3, 12] * 10:
        cart = rng.choice(item_ids, cart_size, replace=False).tolist()
        for offer in request_bundle(recommender, *cart, limit=200).items:
            offer_orders = item_orders[offer.item_id]
            reason_counts[offer.reason.split()[0]] += 1
            if match := re.fullmatch(r"bought with (.+) in (at least )?(\d+) orders?", offer.reason):
                shared_count = len(offer_orders & item_orders[ids_by_title[match[1]]])
                assert ids_by_title[match[1]] in cart
                assert 0 < int(match[3]) <= shared_count if match[2] else int(match[3]) == shared_count
            elif match := re.fullmatch(r"linked through (.+)", offer.reason):
                link_orders = item_orders[ids_by_title[match[1]]]
                assert link_orders & offer_orders and any(link_orders & item_orders[item_id] for item_id in cart)
            elif match := re.fullmatch(r"sold in (at least )?(\d+) orders?", offer.reason):
                assert int(match[2]) <= len(offer_orders) if match[1] else int(match[2]) == len(offer_orders)
            else:
                assert offer.reason in ("best seller", "in the catalogue")
    assert all(reason_counts[first_word] for first_word in ("bought", "linked", "best"))
