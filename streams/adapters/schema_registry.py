"""Decode Avro and JSON Schema records in the Confluent Schema Registry wire format to plain JSON."""

from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import msgspec

from streams.common.errors import ConfigError, DataError, UnavailableError

if TYPE_CHECKING:
    from confluent_kafka.schema_registry import Schema

_HEADER_BYTES = 5  # a zero byte, then the schema id as a big-endian int32
_NOT_FOUND_ERROR_CODES = (40401, 40402, 40403)  # a 404 without one of these means that the URL is not a registry
_TIMEOUT_SECONDS = 5
_SCHEMA_CACHE_CAPACITY = 100_000


class SchemaRegistryDecoder:
    """Decodes records with schemas from the registry at `url`, which may include `key:secret@`."""

    def __init__(self, url: str) -> None:
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient
            from confluent_kafka.schema_registry.avro import AvroDeserializer
            from confluent_kafka.schema_registry.json_schema import JSONDeserializer
        except ImportError:
            raise ConfigError("schema_registry needs an extra: pip install 'cobuy[registry]'") from None
        self._url, credentials = _split_credentials(url)
        auth_config = {"basic.auth.user.info": credentials} if credentials else {}
        self._client = SchemaRegistryClient(
            {
                "url": self._url,
                "timeout": _TIMEOUT_SECONDS,
                "max.retries": 0,
                "cache.capacity": _SCHEMA_CACHE_CAPACITY,
                **auth_config,
            }
        )
        config = {"subject.name.strategy": lambda context, name: None}  # look schemas up by id, never by subject
        self._deserializers: dict[str, Callable[[bytes], object]] = {
            "AVRO": AvroDeserializer(self._client, conf=config),
            "JSON": JSONDeserializer(None, schema_registry_client=self._client, conf={**config, "validate": False}),
        }
        self._schema_types: dict[int, str] = {}  # by schema id, for the schemas fetched so far

    def decode_record(self, record: bytes) -> bytes:
        """Return `record` as JSON. Raise `DataError` if it is invalid, and `UnavailableError` if the registry fails."""
        if len(record) <= _HEADER_BYTES:
            raise DataError("the record is too short for Schema Registry framing")
        schema_id = int.from_bytes(record[1:_HEADER_BYTES], signed=True)
        schema_type = self._schema_types.get(schema_id) or self._fetch_schema(schema_id)
        if schema_type not in self._deserializers:
            raise DataError(f"schema {schema_id} is {schema_type}; cobuy reads Avro and JSON Schema")
        try:
            return msgspec.json.encode(self._deserializers[schema_type](record))
        except Exception:  # malformed Avro raises almost any exception type, and the message may quote the record
            raise DataError(f"the record does not match schema {schema_id}") from None

    def _fetch_schema(self, schema_id: int) -> str:
        """Load a schema and its references into the client's cache, so decoding needs no request. Return its type."""
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        try:
            schema = self._client.get_schema(schema_id)
            self._fetch_references(schema)
        except SchemaRegistryError as error:
            if error.error_code in _NOT_FOUND_ERROR_CODES or schema_id <= 0:
                raise DataError(f"schema {schema_id} is not in the Schema Registry") from None
            failure = f"responded with status {error.http_status_code}"
        except Exception as error:  # the type depends on the HTTP library that the client uses
            failure = f"returned no valid response ({type(error).__name__})"
        else:
            return self._schema_types.setdefault(schema_id, schema.schema_type or "AVRO")
        raise UnavailableError(f"the Schema Registry at {self._url} {failure}; check the setting schema_registry")

    def _fetch_references(self, schema: "Schema") -> None:
        for reference in schema.references or []:
            if reference.subject and reference.version is not None:
                self._fetch_references(self._client.get_version(reference.subject, reference.version, True).schema)


def _split_credentials(url: str) -> tuple[str, str]:
    """Return `url` without its credentials, because the HTTP client logs it, and the credentials as "key:secret".

    `urlsplit` cannot separate them: a Confluent secret may contain an unescaped slash.
    """
    scheme, _, remainder = url.strip().partition("://")
    credentials, _, location = remainder.rpartition("@")
    public_url = f"{scheme}://{location}"
    try:
        is_valid = scheme in ("http", "https") and urlsplit(public_url).hostname and urlsplit(public_url).port != 0
    except ValueError:
        is_valid = False
    if not is_valid or (credentials and ":" not in credentials):
        raise ConfigError("schema_registry is not of the form https://host:8081 or https://key:secret@host")
    return public_url, unquote(credentials)
