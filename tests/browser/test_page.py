"""The page in headless Chromium. Its content is checked against the generated orders and the API."""

import re

import msgspec
from playwright.sync_api import expect

from streams.common.health import HealthProblem
from tests.support.service import start_service
from tests.support.shops import make_order
from tests.support.trained_service import (
    COMMUNITIES,
    ITEM_GROUPS,
    MARKUP,
    PRICES,
    READ_TOKEN,
    REGIONS,
    generate_orders,
    make_line,
)

pytest_plugins = ["tests.support.trained_service"]


def locate_titles(page, panel):
    return page.locator(f"#{panel} .products:not(.sets) b")


def wait_until_loaded(page):
    expect(page.locator("[aria-busy]")).to_have_count(0)


def test_initial_cart_has_copurchased_items_and_offers_that_reach_the_threshold(page):
    cart = [title.lower() for title in locate_titles(page, "lines").all_inner_texts()]
    assert len(cart) == 3
    assert any(set(cart) <= set(group) for group in ITEM_GROUPS)
    subtotal, threshold = sum(PRICES[name] for name in cart), float(page.get_by_label("Coupon threshold").input_value())
    expect(page.locator("#subtotal")).to_have_text(f"€{subtotal:.2f}")
    expect(page.locator("#gap")).to_have_text(f"€{threshold - subtotal:.2f} to go")
    expect(page.get_by_role("progressbar")).to_have_js_property("value", subtotal / threshold)
    offers = [title.lower() for title in locate_titles(page, "offers").all_inner_texts()]
    assert offers
    assert all(subtotal + PRICES[name] >= threshold for name in offers)

    page.locator("#offers button").first.click()
    expect(page.locator("#gap")).to_have_text("Threshold reached.")


def test_a_cart_is_built_with_only_the_keyboard(page):
    page.get_by_label("Coupon threshold").fill("")
    page.get_by_role("button", name="Clear").press("Enter")
    page.keyboard.type("spag")
    page.keyboard.press("Enter")
    expect(locate_titles(page, "lines")).to_have_text(["Spaghetti"])
    wait_until_loaded(page)
    assert set(locate_titles(page, "offers").all_inner_texts()[:3]) == {"Passata", "Parmesan", "Basil"}
    expect(page.locator("#offers li").first).to_contain_text(re.compile(r"Bought with Spaghetti in \d+ orders"))
    shared_order_count = sum(
        {"spaghetti", "basil"} <= {line["item_id"] for line in order["lines"]} for order in generate_orders()
    )
    expect(page.locator(".neighbor", has_text="Basil").locator("text").last).to_have_text(str(shared_order_count))

    page.keyboard.type("caviar")
    expect(page.locator("#search-note")).to_have_text("No product matches “caviar”.")
    page.keyboard.press("Escape")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#lines")).to_contain_text("The cart is empty")
    expect(page.get_by_role("combobox", name="Search products")).to_be_focused()


def test_trends_follow_the_community_and_plot_the_selected_tag(page, trained_service):
    for community in COMMUNITIES:
        page.get_by_role("combobox", name="Community").select_option(community)
        wait_until_loaded(page)
        trends = trained_service.client.get("/v1/trends", params={"community": community, "limit": 10}).json()["rows"]
        expect(page.locator("#tags button")).to_have_text([trend["tag"] for trend in trends])
    tag = trends[2]["tag"]
    page.locator("#tags button").nth(2).press("Enter")
    march_orders = [
        order for order in generate_orders() if order["time"].startswith("2026-03") and order["community"] == community
    ]
    sold_units = sum(make_line(tag) in order["lines"] for order in march_orders)
    expect(page.locator("#tag-history svg")).to_have_accessible_name(re.compile(f"March 2026: {sold_units};"))
    expect(page.locator("#alerts li").first).to_contain_text(
        trained_service.client.get("/v1/alerts").json()[0]["headline"]
    )


def test_demand_shows_the_selected_cell_with_an_interval_and_a_map(page, trained_service):
    page.get_by_role("combobox", name="Region").select_option("south")
    page.get_by_role("combobox", name="Category").select_option("lemon")  # too small to be in the grid at first
    expect(page.locator("#forecast .caption")).to_have_text("lemon in region south")
    [cell] = trained_service.client.get("/v1/demand", params={"region": "south", "category": "lemon"}).json()["rows"]
    units, _, low, high = map(float, re.findall(r"[\d.]+", page.locator("#forecast .headline").inner_text()))
    assert max(abs(units - cell["units"]), abs(low - cell["low"]), abs(high - cell["high"])) <= 0.5
    expect(page.locator("#forecast rect.interval")).to_have_count(1)
    expect(page.locator("#map circle")).to_have_count(len(REGIONS))

    page.locator("#grid [aria-pressed=true]").press("ArrowLeft")
    expect(page.locator("#forecast .caption")).not_to_contain_text("lemon")
    expect(page.locator("#grid [aria-pressed=true]")).to_be_focused()


def test_health_shows_an_order_as_it_arrives_and_each_backtest(page, trained_service):
    initial_status = trained_service.client.get("/v1/status").json()
    trained_service.client.post(
        "/v1/orders", json=make_order("just-now", make_line("lemon"), time="2026-07-28T09:30:00Z")
    )
    expect(page.locator("#recent-orders li").first).to_have_text("Jul 28, 09:30Lemon1 item")
    expect(page.locator("#counts dd").first).to_have_text(str(initial_status["orders"] + 1))
    for job, state in initial_status["jobs"].items():
        expect(page.locator(f"#{job}-release code")).to_have_text(state["release"]["id"])
        methods = [metrics["method"] for metrics in state["release"]["backtest"]]
        expect(page.locator(f"#{job}-release .backtest span:first-child")).to_have_text(methods)


def test_markup_in_catalog_text_is_escaped(page):
    page.get_by_role("combobox", name="Search products").fill("onerror")
    page.get_by_role("listbox").get_by_role("option", name=MARKUP).click()
    page.get_by_role("combobox", name="Category").select_option(MARKUP)
    wait_until_loaded(page)
    for panel in ("lines", "tags", "grid", "forecast", "map"):
        expect(page.locator(f"#{panel}")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_page_supports_a_narrow_viewport_and_dark_mode(page):
    light_background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light_background)
    expect(page.locator("html")).to_have_js_property("scrollWidth", 360)


def test_failed_request_shows_the_error_and_can_be_retried(page):
    page.route(
        "**/v1/bundles",
        lambda route: route.fulfill(status=503, json={"detail": "the object store is unavailable"}),
        times=1,
    )
    page.get_by_label("Coupon threshold").fill("1")
    expect(page.locator("#offers")).to_contain_text("the object store is unavailable")
    page.get_by_role("button", name="Try again").click()
    expect(locate_titles(page, "offers").first).to_be_visible()


def test_token_dialog_stays_open_until_the_token_is_valid(blank_page, trained_service):
    blank_page.goto(trained_service.url)
    field = blank_page.get_by_label("Token", exact=True)
    field.fill("not-the-token")
    field.press("Enter")
    expect(blank_page.get_by_text("That token was refused")).to_be_visible()
    field.fill(READ_TOKEN)
    field.press("Enter")
    expect(locate_titles(blank_page, "offers").first).to_be_visible()
    expect(field).to_be_hidden()
    blank_page.get_by_role("button", name="Forget the token").click()
    expect(field).to_be_visible()


def test_new_shop_shows_empty_states_then_data_then_the_offline_banner(blank_page, tmp_path):
    with start_service(tmp_path, "--roles", "ingest,serve") as service:
        blank_page.goto(service.url)
        for state in ("Nothing to offer yet", "No trend forecast yet", "No demand forecast yet", "No alerts yet"):
            expect(blank_page.get_by_role("heading", name=state)).to_be_visible()
        expect(blank_page.get_by_role("heading", name="No release yet")).to_have_count(3)
        service.client.post("/v1/orders", json=make_order("1", make_line("tea"), make_line("honey")))
        expect(locate_titles(blank_page, "lines")).to_have_count(2)
    expect(blank_page.locator("#banner")).to_contain_text("cobuy is not answering")


def test_health_problems_and_release_damage_are_shown_until_they_clear(page, trained_service):
    problems = [
        HealthProblem("disk_full", "ingest", f"no space in {MARKUP}"),
        HealthProblem("crash_loop", "jobs", "3 exits"),
    ]
    status = trained_service.client.get("/v1/status").json() | {"problems": msgspec.to_builtins(problems)}
    status["jobs"]["trends"]["damage"] = "the model file is damaged"
    page.route("**/v1/status*", lambda route: route.fulfill(json=status))
    expect(page.locator("#connection")).to_have_text("Degraded")
    expect(page.get_by_role("alert")).to_have_text(f"Ingest: no space in {MARKUP}. Jobs: 3 exits.")
    expect(page.locator("#health .notice")).to_have_text(["The model file is damaged"])
    expect(page.locator("#trends-release .notice")).to_be_visible()
    expect(locate_titles(page, "offers").first).to_be_visible()

    page.unroute("**/v1/status*")
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.locator("#banner")).to_be_hidden()
    expect(page.locator("#health .notice")).to_have_count(0)
