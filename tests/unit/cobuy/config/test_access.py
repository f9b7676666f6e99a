import pytest

from cobuy.config.access import validate_access_settings
from cobuy.config.settings import load_settings
from streams.common.errors import ConfigError

TOKEN = "token-to-read"


@pytest.mark.parametrize("tokens", [{}, {"read_token": TOKEN}, {"read_token": TOKEN, "write_token": TOKEN}])
def test_non_loopback_host_requires_two_distinct_tokens(tokens):
    with pytest.raises(ConfigError, match="COBUY_READ_TOKEN and COBUY_WRITE_TOKEN"):
        validate_access_settings(load_settings(host="0.0.0.0", **tokens))
