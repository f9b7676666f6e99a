"""The rule that a service reachable from other machines must have tokens."""

import ipaddress

from cobuy.config.settings import Settings
from streams.common.errors import ConfigError

MIN_TOKEN_LENGTH = 8


def validate_access_settings(settings: Settings) -> None:
    """Require two distinct tokens, unless `settings` has none and `settings.host` is a loopback address."""
    tokens = {token.get_secret_value() for token in (settings.read_token, settings.write_token) if token}
    if not tokens and is_loopback(settings.host):
        return
    if len(tokens) < 2 or min(map(len, tokens)) < MIN_TOKEN_LENGTH:
        reason = "" if is_loopback(settings.host) else f"to listen on {settings.host}, "
        raise ConfigError(
            f"{reason}set COBUY_READ_TOKEN and COBUY_WRITE_TOKEN to two different secrets of at least "
            f"{MIN_TOKEN_LENGTH} characters, such as `openssl rand -hex 24` gives"
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
