import pytest

from cobuy.config.settings import load_settings
from streams.common.errors import ConfigError


@pytest.fixture(autouse=True)
def _change_to_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_flags_beat_variables_and_variables_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "cobuy.toml").write_text('port = 1\nhost = "::1"\n[rules]\nwindow_months = 3\nmax_items = 5')
    monkeypatch.setenv("COBUY_PORT", "2")
    monkeypatch.setenv("COBUY_RULES__MAX_ITEMS", "7")
    monkeypatch.setenv("COBUY_ROLES", "serve, jobs")
    settings = load_settings(port=3, host=None)
    assert (settings.port, settings.host, settings.roles) == (3, "::1", {"jobs", "serve"})
    assert (settings.rules.window_months, settings.rules.max_items) == (3, 7)


@pytest.mark.parametrize("variable", ["COBUY_BROKER", "COBUY_RULES__ZONE", "COBUY_KAFKA__PASSWD", "COBUY_PORT__NUMBER"])
def test_an_unknown_variable_is_an_error_that_omits_the_value(variable, monkeypatch):
    monkeypatch.setenv(variable, "hunter2")
    with pytest.raises(ConfigError, match="is not a setting") as error:
        load_settings()
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot = 1", '"prot" is not a setting'),
        ("[bundles.embeddings]\nsize = 1", '"bundles.embeddings.size" is not a setting'),
        ('[rules]\ntime_zone = "Mars"', 'time_zone "Mars" is not a name'),
        ("port = ", "not valid TOML"),
    ],
)
def test_an_error_in_the_file_is_named(tmp_path, text, message):
    (tmp_path / "cobuy.toml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_settings()


def test_a_file_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "cobuy.toml").write_text("port = 1", "utf-16")
    with pytest.raises(ConfigError, match="not UTF-8"):
        load_settings()


def test_a_kafka_password_is_not_in_the_repr_of_the_settings():
    assert "hunter2" not in repr(load_settings(kafka={"username": "u", "password": "hunter2"}))
