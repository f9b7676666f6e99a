"""From orders receiver subscribers, through the real service."""

import json

from tests.support.alerts import fail_first_requests, generate_monthly_orders, generate_surge_orders, start_receiver
from tests.support.service import start_service, wait_until
from tests.support.topics import TopicReader, produce_events

FAST_SETTINGS = {"check_seconds": 0.5, "quiet_seconds": 0, "retry_seconds": 0.1}


def test_orders_from_kafka_reach_a_webhook_that_fails_at_first_and_a_new_server_repeats_nothing(
    kafka, prefix, tmp_path
):
    flags = "--brokers", kafka.address, "--roles", "ingest,serve"
    with start_receiver(fail_first_requests(2)) as acme, start_receiver(lambda body: 500) as broken:
        subscribers = {"acme": acme.subscriber | {"merchants": ["acme"]}, "broken": broken.subscriber}
        env = {"COBUY_KAFKA__PREFIX": prefix, "COBUY_ALERTS": json.dumps(FAST_SETTINGS | {"subscribers": subscribers})}
        with start_service(tmp_path / "first", *flags, env=env) as service:
            produce_events(kafka.address, f"{prefix}.orders", generate_surge_orders())
            (surge,) = wait_until(acme.get_verified_alerts)
            assert (surge["tag"], surge["items"][0]["item_id"], len(acme.requests)) == ("linen", "linen shirt", 3)
            assert service.client.get("/v1/alerts").json() == [surge]
            wait_until(lambda: "cobuy_alert_outbox_pending 1.0" in service.client.get("/metrics").text)
            assert service.stop() == 0 and "hush" not in service.read_log()

        broken.get_status_code = lambda body: 200
        with start_service(tmp_path / "second", *flags, env=env):  # with an empty data directory
            assert wait_until(broken.get_verified_alerts) == [surge]
            produce_events(kafka.address, f"{prefix}.orders", generate_monthly_orders("2020-03", jute=30))
            wait_until(lambda: len(acme.accepted) > 1)
            assert [alert["tag"] for alert in acme.get_verified_alerts()] == ["linen", "jute"]
            topic = TopicReader(kafka.address, f"{prefix}.trend-alerts")
            wait_until(lambda: topic.read_records() == [(alert["id"], alert) for alert in acme.get_verified_alerts()])
