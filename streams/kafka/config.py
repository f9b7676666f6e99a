"""Connection settings for both Kafka clients: librdkafka, and Faust's aiokafka."""

import logging
import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from streams.common.errors import ConfigError
from streams.kafka.topics import MAX_MESSAGE_BYTES, Topics

DEFAULT_PORT = 9092
_BROKER_PATTERN = re.compile(
    r"""(?:(?P<scheme>(?:sasl_)?(?:plaintext|ssl))://)?
    (?: (?P<host>[\w.-]+|\[[\da-f:.]+\]) (?::(?P<port>\d{1,5}))? | (?P<ipv6_host>[\da-f]*:[\da-f]*:[\da-f:.]+) ) /?""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class KafkaSettings:
    prefix: str = "cobuy"  # of topic names, group ids and transactional ids
    tls: bool | None = None  # default: enabled if a username, a certificate or an SSL broker scheme is given
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    session_seconds: float = 10  # without a heartbeat, before a worker's partitions are reassigned
    skip_lost_records: bool = False  # continue although unread records were deleted
    replication_factor: int | None = None  # of topics that cobuy creates; default: derived from the cluster

    def __post_init__(self) -> None:
        if (self.username is None) != (self.password is None):
            raise ConfigError("set kafka.username and kafka.password together")
        if self.replication_factor is not None and self.replication_factor < 1:
            raise ConfigError(f"kafka.replication_factor is {self.replication_factor} and must be at least 1")
        if self.key_file and not self.cert_file:
            raise ConfigError("kafka.key_file needs kafka.cert_file")
        for path in (self.ca_file, self.cert_file, self.key_file):
            if path and not path.is_file():
                raise ConfigError(f"the Kafka settings name {path}, which is not a file")


@dataclass(frozen=True)
class KafkaConfig:
    brokers: str  # `[scheme://]host[:port]` entries, separated by commas or spaces
    settings: KafkaSettings = field(default_factory=KafkaSettings)

    def __post_init__(self) -> None:
        for scheme in self._schemes - {self.security_protocol}:
            raise ConfigError(
                f"brokers has the scheme {scheme}://, but the Kafka settings select {self.security_protocol}. "
                "Remove the scheme or make them agree: SASL needs kafka.username, "
                "and PLAINTEXT with a user or a certificate needs kafka.tls = false"
            )

    @cached_property
    def topics(self) -> Topics:
        return Topics.from_prefix(self.settings.prefix)

    @cached_property
    def broker_addresses(self) -> list[str]:
        """The brokers as `host:port`, with IPv6 hosts in brackets."""
        return [address for _, address in _parse_brokers(self.brokers)]

    @cached_property
    def _schemes(self) -> set[str]:
        return {scheme for scheme, _ in _parse_brokers(self.brokers) if scheme}

    @property
    def uses_tls(self) -> bool:
        """A broker scheme can enable TLS, but only `kafka.tls = false` can disable it."""
        settings = self.settings
        if settings.tls is not None:
            return settings.tls
        return any((settings.username, settings.ca_file, settings.cert_file, self._schemes & {"SSL", "SASL_SSL"}))

    @property
    def security_protocol(self) -> str:
        transport = "SSL" if self.uses_tls else "PLAINTEXT"
        return f"SASL_{transport}" if self.settings.username else transport

    def build_client_config(self, **extra: Any) -> dict[str, Any]:
        """Return librdkafka properties. Underscores in the names of `extra` are replaced by dots."""
        settings = self.settings
        # librdkafka bundles its own OpenSSL, whose default trust store can differ from Python's.
        ca_file = settings.ca_file or (ssl.get_default_verify_paths().cafile if self.uses_tls else None)
        key_file = settings.key_file or settings.cert_file
        config = {
            "bootstrap.servers": ",".join(self.broker_addresses),
            "security.protocol": self.security_protocol,
            "ssl.ca.location": ca_file and str(ca_file),
            "ssl.certificate.location": settings.cert_file and str(settings.cert_file),
            "ssl.key.location": key_file and str(key_file),
            "sasl.mechanism": settings.username and settings.mechanism,
            "sasl.username": settings.username,
            "sasl.password": settings.password,
            "message.max.bytes": MAX_MESSAGE_BYTES,
            "allow.auto.create.topics": False,  # the broker's defaults are wrong for most topics
            "reconnect.backoff.max.ms": 2_000,
            "logger": logging.getLogger("librdkafka"),
        } | {name.replace("_", "."): value for name, value in extra.items()}
        return {name: value for name, value in config.items() if value is not None}

    def build_admin_config(self, on_error: Callable[[Any], None] = lambda error: None) -> dict[str, Any]:
        """Logging is disabled, because callers include the cause of a failure in their own errors."""
        return self.build_client_config() | {"log_level": 0, "error_cb": on_error}

    def build_producer_config(self, **extra: Any) -> dict[str, Any]:
        """The partitioner maps each key to the same partition as the Java client does."""
        return self.build_client_config(
            enable_idempotence=True, compression_type="lz4", partitioner="murmur2_random", **extra
        )

    def build_consumer_config(self, group_name: str, **extra: Any) -> dict[str, Any]:
        return self.build_client_config(
            group_id=f"{self.settings.prefix}-{group_name}",
            enable_auto_commit=False,
            isolation_level="read_committed",
            fetch_wait_max_ms=50,
            fetch_queue_backoff_ms=10,
            **extra,
        )

    def create_ssl_context(self) -> ssl.SSLContext | None:
        """Return a context that verifies the chain and the host name by the same rules as librdkafka."""
        settings = self.settings
        if not self.uses_tls:
            return None
        context = ssl.create_default_context(cafile=settings.ca_file)
        # Python 3.13+ sets both flags and librdkafka neither. The first rejects a CA without a key-usage extension.
        context.verify_flags &= ~(ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN)
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file)
        return context


def _parse_brokers(brokers: str) -> list[tuple[str, str]]:
    """Return the upper-case scheme (empty if absent) and the `host:port` of each entry in `brokers`."""
    parsed = []
    for entry_number, entry in enumerate(brokers.replace(",", " ").split() or [""], 1):
        match = _BROKER_PATTERN.fullmatch(entry)
        if not match or not 0 < (port := int(match["port"] or DEFAULT_PORT)) < 1 << 16:
            raise ConfigError(  # the entry is not quoted, because it may contain a password
                f"entry {entry_number} of brokers is not host, host:port or [IPv6]:port, "
                "optionally after PLAINTEXT://, SSL://, SASL_PLAINTEXT:// or SASL_SSL://"
            )
        host = match["host"] or f"[{match['ipv6_host']}]"
        parsed.append(((match["scheme"] or "").upper(), f"{host}:{port}"))
    return parsed
