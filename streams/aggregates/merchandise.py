"""The rule that recognizes catalog items which are not merchandise: shipping, fees, gift cards and the like.

A false positive hides a real product, so a pattern must match a whole title: "Shipping" does, "Shipping boxes" does
not. A name that goods can have too, such as "Tip", may be followed only by an amount. Other names may also be followed
by any variant, as in "Shipping - Express". In the patterns, a space matches any word separator.
"""

import polars as pl

from streams.common.limits import MONEY_SCALE

MAX_BAG_PRICE = MONEY_SCALE // 2  # a plain "Paper bag" up to this price is a checkout bag

_NUMBER = r"[0-9][0-9.,]*"
_CURRENCY = r"(?:[$€£¥₹%]|usd|eur|euros?|gbp|chf|p|ct?)"
_AMOUNT = rf"(?:[$€£¥₹]\s?{_NUMBER}(?:-[$€£]?{_NUMBER})?|{_NUMBER}\s?{_CURRENCY}|[0-9]+[.,][0-9][0-9])"
_AMOUNT_SUFFIX = rf"(?:[\s:(/-]*{_AMOUNT}\)?)?"
_VARIANT_SUFFIX = rf"{_AMOUNT_SUFFIX}(?:(?:\s+[-\x{{2013}}\x{{2014}}|/]\s|\s*[:(\[]).*)?"
_WORD = r"[^\s_]+"
_SERVICE_LEVEL = (
    "(?:standard|express|expedited|priority|economy|overnight|next day|same day|[0-9] day|ground|local|home|domestic"
    "|international|worldwide|flat rate|free|extra|additional|return|tracked|saturday|dotcom|ups|usps|fedex|dhl|dpd)"
)
_SHIPPING = "(?:shipping|postage|delivery|carriage|freight|handling)"
_GIFT_CARD = "(?:e )?e?gift(?: )?(?:card|certificate|voucher)s?"

# Reason -> (names that any variant may follow, names that only an amount may follow). The first match applies.
_NAMES = {
    "protection": (
        f"(?:{_WORD} ){{0,3}}(?:shipping|shipment|package|parcel|delivery|order|checkout) (?:protection|insurance)"
        f"(?: (?:by|plan|fee|for|against) .*| plan| fee)?|(?:{_WORD} ){{0,2}}worry free (?:purchase|delivery|shipping)"
        f"|(?:{_WORD} )?[0-9]+ (?:year|month)s? (?:{_WORD} ){{0,6}}protection plan(?: (?:with|for|plus) .*)?"
        "|(?:[0-9]+ years? )?extended warranty|(?:product )?protection plan|free (?:unlimited )?returns?(?: for .*)?"
        "|(?:versand|transport|paket)(?:versicherung|schutz)|(?:assurance|protection) (?:de |du )?(?:livraison|colis)"
        "|(?:seguro|protecci[oó]n) de env[ií]o|(?:assicurazione|protezione) spedizione|verzendverzekering",
        "insurance|route(?:ins)?",
    ),
    "shipping": (
        f"(?:{_SERVICE_LEVEL} )*(?:(?:shipping|postage)(?: (?:to|via) .*)?"
        f"|{_SHIPPING}(?: (?:and|&) (?:handling|packing|packaging))?(?: (?:fee|charge|cost|surcharge|upgrade)s?)"
        f"|{_SHIPPING} (?:and|&) (?:handling|packing|packaging))"
        f"|(?:{_SERVICE_LEVEL} )+{_SHIPPING}"
        "|(?:standard|express)?(?: )?versand(?:kosten(?:pauschale)?)?|lieferkosten|verzendkosten"
        "|frais (?:de port|de livraison|d.exp[eé]dition|d.envoi)|(?:gastos|costos?|costes?) de env[ií]o"
        "|(?:spese|costi) di spedizione|taxa de entrega|送料|运费",
        f"{_SHIPPING}|p&p|s&h|livraison|env[ií]o|spedizione|frete|verzending|доставка",
    ),
    "tip": (
        "gratuity|(?:driver|courier|staff|delivery) tip|tip for (?:the |our )?(?:driver|courier|staff|team)",
        "tip|trinkgeld|pourboire|propina|mancia|gorjeta|fooi",
    ),
    "deposit": (
        "(?:bottle|can|container|crate|keg|crv|security|rental|refundable) deposits?(?: nt/f)?"
        "|(?:flaschen|dosen|einweg|mehrweg|kisten)?pfand|statiegeld",
        "deposits?|crv|consigne",
    ),
    "bag": (f"(?:{_WORD} ){{0,2}}bag (?:fee|charge|tax|levy)s?", "checkout bag"),
    "donation": (
        f"(?:{_AMOUNT} )?(?:{_WORD} ){{0,3}}donations?(?: (?:to|for) .*)?|donate(?: to .*)?|round up for .*"
        "|carbon (?:offset|neutral (?:order|shipping|delivery))|faire un don",
        "spende|donaci[oó]n|donativo|donazione|doação|donatie",
    ),
    "gift card": (
        f"(?:{_WORD} ){{0,6}}{_GIFT_CARD}(?: (?:in an?|in various|for any amount) .*|, .*)?|store credit"
        "|geschenk(?:gutschein|karte)|(?:e )?(?:carte|bon|ch[eè]que) cadeau|(?:tarjeta|vale|cheque) (?:de )?regalo"
        "|(?:carta|buono) regalo|(?:cartão|vale) presente|cadeau(?:bon|kaart)|подарочный сертификат|ギフトカード",
        "gutschein|voucher",
    ),
    "tax": (
        "(?:sales|state|local|import|excise) tax(?:es)?|(?:import|customs) dut(?:y|ies)"
        "|duties (?:and|&) taxes|mehrwertsteuer",
        "tax(?:es)?|vat|gst|hst|mwst|tva|iva|btw",
    ),
    "fee": (
        f"(?:{_WORD} ){{0,3}}surcharges?|(?:{_WORD} )?(?:service|handling|processing|payment|transaction|convenience"
        "|booking|setup|set up|restocking|packaging|packing|wrap|wrapping|order|rush|card|bank|amazon|paypal|cod"
        "|recycling|environmental|customs|admin|late|cancellation|platform) fees?"
        "|(?:bank|service|payment|transaction|packing|packaging|amazon) charges?"
        "|(?:bearbeitungs|service|nachnahme|zahlungs)gebühr|mindermengenzuschlag|frais de (?:service|dossier|gestion)",
        "fees?|gebühr",
    ),
    "adjustment": (
        "(?:price|order|rounding) (?:adjustment|difference)|adjust bad debt|discount code",
        "discount|coupon|manual|rounding|rabatt|descuento|sconto",
    ),
    "free gift": (
        "free gift(?: with .*)?|gift with purchase|gratis(?: )?geschenk|cadeau offert|regalo gratis",
        r".*[(\[](?:free gift|100% off)[)\]]",
    ),
}
# Reason -> names of a category. "Shipping", "Tips" and "Bags" are also categories of goods.
_CATEGORY_NAMES = {
    "gift card": f"(?:{_WORD} )?{_GIFT_CARD}",
    "protection": "(?:shipping|package) (?:protection|insurance)",
    "deposit": "(?:bottle )?deposits?|pfand",
    "donation": "donations?",
    "fee": "fees?|surcharges?",
}
# Goods that hold or include one of the above.
_GOODS = (
    "(?:^|[^a-z])(?:holders?|sleeves?|envelopes|blank|greeting cards|cards? box(?:es)?)(?:[^a-z]|$)"
    "|(?:^| )(?:with|w/|for|plus|includes?|including|free|[+]) (?:.* )?(?:gift(?: )?card|donation|protection plan)"
)
_PLAIN_BAG = (
    f"(?:{_AMOUNT} )?(?:(?:paper|plastic|carrier|shopping|grocery) )*bag{_AMOUNT_SUFFIX}"
    "|(?:papier|plastik)?(?:tüte|tragetasche)|sac|bolsa|sacchetto"
)


def _compile_pattern(pattern: str) -> str:
    return "(?i)" + pattern.replace(" ", r"[\s_-]+")


def _match_whole(text: pl.Expr, pattern: str) -> pl.Expr:
    return text.str.contains(_compile_pattern(rf"^[\s*🎁]*(?:{pattern})[\s*.!]*$"))


_TITLE = pl.coalesce("title", "item_id")
_TITLE_PATTERNS = {
    reason: f"(?:{specific}){_VARIANT_SUFFIX}|(?:{ambiguous}){_AMOUNT_SUFFIX}"
    for reason, (specific, ambiguous) in _NAMES.items()
}
_MATCHES = [
    *((reason, _match_whole(_TITLE, pattern)) for reason, pattern in _TITLE_PATTERNS.items()),
    *((reason, _match_whole(pl.col("category"), pattern)) for reason, pattern in _CATEGORY_NAMES.items()),
    ("bag", _match_whole(_TITLE, _PLAIN_BAG) & (pl.col("price") <= MAX_BAG_PRICE)),
]
# Almost every item fails this test, which costs a fraction of _REASON.
_IS_CANDIDATE = (
    _match_whole(_TITLE, "|".join([*_TITLE_PATTERNS.values(), _PLAIN_BAG]))
    | _match_whole(pl.col("category"), "|".join(_CATEGORY_NAMES.values()))
    | pl.col("always_free")
).fill_null(False)
_REASON = pl.coalesce(
    pl.when(~_TITLE.str.contains(_compile_pattern(_GOODS))).then(
        pl.coalesce(pl.when(is_match).then(pl.lit(reason)) for reason, is_match in _MATCHES)
    ),
    pl.when("always_free").then(pl.lit("always free")),
)


def classify_items(items: pl.DataFrame) -> pl.Series:
    """Return why each row is not merchandise, or null. The result depends on no other row.

    `items` has item_id, title, category, price and always_free. The id substitutes for a missing title.
    """
    reasons = pl.Series("non_merchandise_reason", dtype=pl.String).clear(len(items))
    rows = items.select(_IS_CANDIDATE).to_series().arg_true()
    return reasons.scatter(rows, items[rows].select(_REASON).to_series()) if len(rows) else reasons
