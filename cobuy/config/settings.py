"""Settings, from flags, then COBUY_* variables, then ./cobuy.toml. An unknown key is an error."""

import os
import tomllib
from dataclasses import is_dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, override

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
    TomlConfigSettingsSource,
)

from cobuy.config.alerts import AlertConfig
from models.bundles.config import BundleConfig
from models.demand.config import DemandConfig
from models.trends.config import TrendConfig
from streams.common.config import AggregationConfig
from streams.common.errors import ConfigError
from streams.kafka.config import KafkaSettings

type Role = Literal["ingest", "jobs", "serve"]
Seconds = Annotated[float, Field(gt=0)]
_ENV_PREFIX = "COBUY_"


def _split_commas(value: object) -> object:
    return [word.strip() for word in value.split(",")] if isinstance(value, str) else value


class Schedule(BaseModel):
    """Seconds between the runs of each job, and between snapshots."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    bundles: Seconds = 3_600
    trends: Seconds = 86_400
    demand: Seconds = 86_400
    snapshots: Seconds = 30  # of each worker's shards, when `store` is set


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_ENV_PREFIX, env_nested_delimiter="__", env_ignore_empty=True, toml_file="cobuy.toml", frozen=True
    )

    data: Path = Path("cobuy-data")
    store: str | None = None  # a directory or an s3:// URL; by default `data`/store
    brokers: str | None = None
    roles: Annotated[frozenset[Role], NoDecode, BeforeValidator(_split_commas)] = frozenset(get_args(Role.__value__))
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65_535)] = 8700
    read_token: SecretStr | None = None
    write_token: SecretStr | None = None
    shopify_secret: SecretStr | None = None
    schema_registry: SecretStr | None = None  # a URL, which may contain a password
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    rules: AggregationConfig = AggregationConfig()
    kafka: KafkaSettings = KafkaSettings()
    schedule: Schedule = Schedule()
    bundles: BundleConfig = BundleConfig()
    trends: TrendConfig = TrendConfig()
    demand: DemandConfig = DemandConfig()
    alerts: AlertConfig = AlertConfig()

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    @classmethod
    @override
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, TomlConfigSettingsSource(settings_cls)


_SECTIONS = {
    name
    for name, field in Settings.model_fields.items()
    if isinstance(field.default, BaseModel) or is_dataclass(field.default)
}


def load_settings(**flags: Any) -> Settings:
    """Load and validate the settings. `flags` override all other sources, except those that are None."""
    for variable in os.environ:
        name, _, nested = variable.upper().removeprefix(_ENV_PREFIX).lower().partition("__")
        if variable.upper().startswith(_ENV_PREFIX) and name not in (_SECTIONS if nested else Settings.model_fields):
            matches = get_close_matches(name, Settings.model_fields, 1)
            advice = f"did you mean {_ENV_PREFIX}{matches[0].upper()}?" if matches else "unset it"
            raise ConfigError(f"{variable} is not a setting; {advice}")
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise ConfigError("; ".join(map(_describe_error, error.errors()))) from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"cobuy.toml is not valid TOML: {error}") from None
    except UnicodeDecodeError:
        raise ConfigError("cobuy.toml is not UTF-8 text; save it in that encoding") from None
    except SettingsError as error:
        raise ConfigError(f"{error}; a nested setting is named as in COBUY_KAFKA__USERNAME") from None


def _describe_error(error: Any) -> str:
    """Describe a pydantic `error` without quoting its value, which may be a secret."""
    name = ".".join(part for part in error["loc"] if isinstance(part, str))
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f'"{name}" is not a setting; docs/settings.md lists them'
    return f"setting {name}: {error['msg'].removeprefix('Value error, ')}"
