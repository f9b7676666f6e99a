"""Sanitizing of a shop's text, such as a title or a column name, for display."""


def sanitize_text(text: str) -> str:
    """Replace control characters, which could move a terminal's cursor or forge a line in a message, with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)
