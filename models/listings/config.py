"""The input columns of the listings model. Stored models depend on their order and on the word limits."""

COLUMN_ALIASES = {"category_name": "category", "user_type": "seller_type"}  # the Avito competition's column names
LABEL_COLUMNS = (
    "city",
    "category",
    "seller_type",
    "parent_category_name",
    "param_1",
    "param_2",
    "param_3",
    "image_top_1",
)
NUMERIC_COLUMNS = ("price", "item_seq_number")
TEXT_WORD_LIMITS = {"title": 12, "description": 48}  # the maximum number of words read from each text column
