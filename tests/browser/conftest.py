import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.service import TIMEOUT_SECONDS
from tests.support.trained_service import READ_TOKEN, require_executable

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_executable("chromium"))


@pytest.fixture
def blank_page(browser):
    """The test fails if a script throws, or if the page violates its Content Security Policy."""
    errors = []
    page = browser.new_page(viewport={"width": 1280, "height": 900}, reduced_motion="reduce")
    page.set_default_timeout(TIMEOUT_SECONDS * 1000)
    page.on("pageerror", errors.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def page(blank_page, trained_service):
    """The page of `trained_service`, authenticated and with every panel loaded."""
    blank_page.add_init_script(f"sessionStorage.setItem('cobuy-token', '{READ_TOKEN}')")
    blank_page.goto(trained_service.url)
    expect(blank_page.locator(".card:visible .panel:is(:empty, [aria-busy])")).to_have_count(0)
    expect(blank_page.locator(".failed")).to_have_count(0)
    return blank_page
