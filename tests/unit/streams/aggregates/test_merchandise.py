import polars as pl
import pytest

from streams.aggregates.merchandise import classify_items
from streams.common.limits import MONEY_SCALE

SCHEMA = dict.fromkeys(("item_id", "title", "category"), pl.String) | {"price": pl.Int64, "always_free": pl.Boolean}
TITLES_BY_REASON = {
    "shipping": "Shipping; POSTAGE; DOTCOM POSTAGE; Next Day Carriage; Shipping - Express; Shipping & Handling; "
    "Standard delivery (3-5 days); Delivery fee; Shipping to Canada; Versandkosten; Frais de port; "
    "Gastos de envío; 送料",
    "protection": "Shipping Protection; Route Package Protection - $1.55; Shipping Protection by Route - 0.98; "
    "Shipping insurance; Worry-Free Purchase; Acme 3 Year Kitchen Protection Plan $30-39.99; Versandversicherung",
    "tip": "Tip; Tip (15%); Tip - $2.00; Driver tip; Gratuity; Trinkgeld; Pourboire",
    "deposit": "Deposit; BOTTLE DEPOSITS; Pfand 0,25 €; Keg deposit (50 l)",
    "bag": "Bag fee; Carrier bag charge; Large paper bag fee; Checkout bag",
    "donation": "Donation; $5 Donation; Donation to the Food Bank; Round up for charity; Carbon offset; Spende",
    "gift card": "Gift Card; Gift Card - $50.00; E-Gift Card; Acme & Sons Gift Voucher £20.00; Geschenkgutschein; "
    "Carte cadeau - 50 €; Tarjeta regalo; Acme Gift Card in a Mini Envelope",
    "tax": "Tax; Sales tax; VAT 20%; MwSt.; Import duties",
    "fee": "Bank Charges; Service fee; Small order fee; Fuel surcharge; PACKING CHARGE; Nachnahmegebühr",
    "adjustment": "Discount; Manual; Rounding; Price adjustment",
    "free gift": "Free gift; Free Gift - Scrunchie; Scrunchie (Free Gift); 🎁 Scrunchie (100% off)",
    None: "Shipping boxes; French tip nail kit; Tote bag; Tea bags; Gift card holder; Beef tips; Tip - Black; Tips; "
    "Sewing Basics (e-book); The Shipping News; Postage stamps; FRENCH CARRIAGE LANTERN; Delivery - DVD; Coffee; "
    "Manual coffee grinder; Manual - Sewing machine; Safe deposit box; Donation box; Tax Guide 2026; Vat dye; "
    "Sun protection; Gift box; Gift wrap; Tin for gift cards; Candle with $10 gift card; Mug + Gift Card; Bag; "
    "Gift card box; Blank gift certificates; Porte carte cadeau; Gluten-free gift basket; Free Gift Tags Template; "
    "Carrier bag; Quick charge; Versandtasche; Hair Insurance Conditioner",
}


def classify_item(title, price=20, **fields):
    row = {"item_id": "A1", "title": title, "price": round(price * MONEY_SCALE), "always_free": False} | fields
    return classify_items(pl.DataFrame([row], SCHEMA)).item()


@pytest.mark.parametrize("expected", TITLES_BY_REASON)
def test_titles_have_the_expected_reason(expected):
    reasons = {title: classify_item(title) for title in TITLES_BY_REASON[expected].split("; ")}
    assert {title: reason for title, reason in reasons.items() if reason != expected} == {}


def test_a_table_gives_the_same_reasons_as_single_rows():
    titles = sorted(title for text in TITLES_BY_REASON.values() for title in text.split("; "))
    table = pl.DataFrame([{"item_id": "A1", "title": title, "always_free": False} for title in titles], SCHEMA)
    assert classify_items(table).to_list() == list(map(classify_item, titles))
    assert classify_items(table.clear()).to_list() == []


def test_the_id_is_used_only_without_a_title():
    assert classify_item(None, item_id="SHIPPING_FEE") == "shipping"
    assert classify_item("Felt pen", item_id="TIP") is None
    assert [classify_item(None, item_id=item_id) for item_id in ("TIP-001", "SHIPPING-BOX")] == [None, None]


def test_only_an_unambiguous_category_decides():
    assert classify_item("The perfect present", category="Gift card") == "gift card"
    assert classify_item("Leather holder", category="Gift cards") is None
    assert classify_item("Bubble wrap", category="Shipping") is None


def test_prices_identify_checkout_bags_and_free_items():
    assert [classify_item("Paper bag", price) for price in (0.1, 20)] == ["bag", None]
    assert classify_item("Scrunchie", always_free=True) == "always free"
