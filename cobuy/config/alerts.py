"""Alert settings: limits, thresholds and subscribers."""

import base64
import binascii
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

_STRICT = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, coerce_numbers_to_str=True)
_MIN_KEY_BYTES = 24  # the minimum that Standard Webhooks allows


class Subscriber(BaseModel):
    """An endpoint and its filters. URLs are secrets too, because they often contain a token."""

    model_config = _STRICT

    webhook: SecretStr | None = None
    secret: SecretStr | None = None  # signs the webhook
    apprise: SecretStr | None = None  # slack://..., mailto://...
    merchants: frozenset[str] = frozenset()  # an empty filter matches every alert
    communities: frozenset[str] = frozenset()
    tags: frozenset[str] = frozenset()

    def match_filters(self, merchant: str | None, community: str, tag: str) -> bool:
        filters = ((self.merchants, merchant), (self.communities, community), (self.tags, tag))
        return all(not allowed or value in allowed for allowed, value in filters)

    @model_validator(mode="after")
    def _validate_endpoint(self) -> Self:
        if (self.webhook is None) == (self.apprise is None):
            raise ValueError("a subscriber needs either a webhook or an apprise address, and not both")
        if self.webhook is not None:
            address = urlsplit(self.webhook.get_secret_value())
            if address.scheme not in ("http", "https") or not address.hostname:
                raise ValueError("a webhook is an address that starts with https:// or http://")
            if self.secret is None or len(_decode_key(self.secret)) < _MIN_KEY_BYTES:
                raise ValueError("a webhook needs a secret; make one with `echo whsec_$(openssl rand -base64 32)`")
        return self


class AlertConfig(BaseModel):
    model_config = _STRICT

    per_merchant: int = Field(5, ge=0)  # trend alerts per month, and as many surge alerts
    min_probability: float = Field(0.5, gt=0, le=1)  # of a trend
    false_discovery_rate: float = Field(0.05, gt=0, lt=1)  # of surges
    check_seconds: float = Field(30, gt=0)  # between two checks of the orders and the releases
    quiet_seconds: float = Field(300, ge=0)  # after an import that stops in a past month, in case more follows
    retry_seconds: float = Field(5, gt=0)  # the first delay after a failed delivery; it doubles each time
    give_up_hours: float = Field(72, gt=0)
    subscribers: dict[str, Subscriber] = {}  # by name


def _decode_key(secret: SecretStr) -> bytes:
    try:
        return base64.b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)
    except binascii.Error:
        return b""
