"""The manual's commands run, and its links, settings and schemas are true."""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from cobuy.config.settings import Settings
from cobuy.schemas import build_topic_schemas
from tests.support.broker import ROOT
from tests.support.counting import generate_events
from tests.support.service import COBUY, run_cobuy, start_service
from tests.support.shops import encode_events, open_ingest_client

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    data = tmp_path_factory.mktemp("docs") / "cobuy-data"
    with open_ingest_client(data) as (client, _):
        client.write_orders(encode_events(generate_events(300, day_count=200)), "test")
    run_cobuy("train", data=data, env={"COBUY_DEMAND__NETWORKS": "1"})
    with start_service(data, "--roles", "ingest,serve") as service:
        yield service


@pytest.mark.parametrize(
    "page", [page for page in PAGES[2:] if extract_code_blocks(page, "sh")], ids=lambda page: page.name
)
def test_commands_run(page, shop):
    script = "\n".join(extract_code_blocks(page, "sh")).replace("localhost:8700", f"localhost:{shop.port}")
    env = os.environ | {"PATH": f"{Path(COBUY).parent}:{os.environ['PATH']}", "no_proxy": "localhost"}
    result = subprocess.run(
        ["bash", "-euxc", script], cwd=shop.data_directory.parent, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_settings_files_are_valid(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
    for text in extract_code_blocks(page, "toml"):
        assert tomllib.loads(text).keys() <= Settings.model_fields.keys()


def test_every_setting_is_in_the_manual():
    def iter_setting_names(schema):
        for definition in (schema, *schema["$defs"].values()):
            yield from definition.get("properties", ())

    manual = "".join(page.read_text() for page in PAGES)
    assert [
        name
        for name in iter_setting_names(Settings.model_json_schema())
        if not re.search(rf"[`.\[]{name}\b|^{name} =", manual, re.M)
    ] == []


def test_published_schemas_are_current():
    published = {path.stem: json.loads(path.read_text()) for path in (ROOT / "docs" / "schemas").iterdir()}
    assert published == build_topic_schemas(), "run: python -m cobuy.schemas docs/schemas"
