import pytest
from pydantic import ValidationError

from cobuy.config.alerts import Subscriber
from tests.support.alerts import SECRET

WEBHOOK_URL = "https://example.com/hush"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "either a webhook or an apprise"),
        ({"webhook": WEBHOOK_URL, "secret": SECRET, "apprise": "slack://hush"}, "not both"),
        ({"webhook": "example.com/hush", "secret": SECRET}, "starts with https"),
        ({"webhook": WEBHOOK_URL}, "needs a secret"),
        ({"webhook": WEBHOOK_URL, "secret": "whsec_hush"}, "needs a secret"),
        ({"apprise": "slack://hush", "merchant": "acme"}, "merchant"),
    ],
)
def test_a_subscriber_that_cannot_work_is_refused_without_quoting_secrets(fields, message):
    with pytest.raises(ValidationError, match=message) as error:
        Subscriber(**fields)
    assert "hush" not in str(error.value)


def test_an_alert_must_pass_every_filter_that_is_set():
    subscriber = Subscriber(apprise="slack://hush", merchants=["acme", 7], tags=["linen"])
    assert subscriber.match_filters("acme", "women", "linen") and subscriber.match_filters("7", "women", "linen")
    assert not any(
        subscriber.match_filters(merchant, "women", tag)
        for merchant, tag in [("acme", "silk"), ("bolt", "linen"), (None, "linen")]
    )
    assert not Subscriber(apprise="slack://hush", communities=["men"]).match_filters("acme", "women", "linen")
