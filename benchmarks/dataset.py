"""The Complete Journey as benchmark input: its size option, its Kafka topic, and an independent count of it."""

import polars as pl
from confluent_kafka import Producer
from polars.testing import assert_frame_equal

from streams.kafka.provisioning import prepare_topics
from streams.schema.tables import encode_order_events

MAX_GRAPH_ORDER_ITEMS = 200  # an order with more distinct items adds no pairs


def add_orders_option(parser):
    parser.add_argument("--orders", type=int, help="use an even sample of at most this many orders; default: all")


def produce_orders(kafka, lines):
    """Create the topics of `kafka`, a KafkaConfig, and produce one JSON event for each order in `lines`."""
    prepare_topics(kafka)
    settings = {"bootstrap.servers": kafka.brokers, "compression.type": "lz4", "queue.buffering.max.messages": 0}
    producer, topic = Producer(settings), kafka.topics.orders
    for index, event in enumerate(encode_order_events(lines)):
        producer.produce(topic, event, b"%d" % index)
    producer.flush()


def verify_counts(snapshot, lines):
    """Assert that the order count, graph and monthly item totals of `snapshot` equal those of `lines`.

    The expected values come from polars queries that share no code with cobuy. Return a row with their sizes.
    """
    order_count, edges, totals = lines["order_id"].n_unique(), _count_pairs(lines), _count_item_totals(lines)
    assert snapshot.order_count == order_count, f"cobuy has {snapshot.order_count} orders, not {order_count}"
    assert_frame_equal(snapshot.graph.to_table(), edges)
    assert_frame_equal(
        snapshot.read_totals("region_item"), totals, check_row_order=False, check_dtypes=False, check_exact=True
    )
    return {"orders": order_count, "pairs": len(edges), "pair updates": edges["orders"].sum(), "totals": len(totals)}


def _count_pairs(lines):
    baskets = lines.lazy().select("order_id", "item_id").unique()
    baskets = baskets.filter(pl.len().over("order_id") <= MAX_GRAPH_ORDER_ITEMS)
    pairs = baskets.join(baskets, on="order_id").filter(pl.col("item_id") < pl.col("item_id_right"))
    counts = pairs.group_by(item_a="item_id", item_b="item_id_right").agg(orders=pl.len().cast(pl.Int64))
    return counts.sort("item_a", "item_b").collect()


def _count_item_totals(lines):
    time = pl.col("time").first().over("order_id")
    month = (time.dt.year() * 12 + time.dt.month() - 1).alias("month")
    groups = lines.with_columns(month).group_by("month", "region", "item_id")
    return groups.agg(units=pl.sum("quantity").cast(pl.Float64), orders=pl.col("order_id").n_unique())
