"""Logging to standard error: plain lines on a terminal, JSON otherwise."""

import json
import logging
import re
import sys
from datetime import UTC, datetime
from typing import override

DUPLICATE_WINDOW_SECONDS = 30
_VERBOSE_LIBRARIES = (
    "librdkafka",
    "faust",
    "mode",
    "aiokafka",
    "httpx",
    "httpcore",
    "uvicorn",
    "apprise",
    "faiss",
    "numba",
)


class JsonFormatter(logging.Formatter):
    @override
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class DuplicateFilter(logging.Filter):
    """Passes each distinct warning once per window. In an outage, Kafka clients repeat theirs many times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._seen_templates: set[str] = set()
        self._window_start = 0.0

    @override
    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        if record.created - self._window_start > DUPLICATE_WINDOW_SECONDS:
            self._seen_templates, self._window_start = set(), record.created
        template = re.sub(r"\d+", "", record.getMessage())
        is_new = template not in self._seen_templates
        self._seen_templates.add(template)
        return is_new


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(DuplicateFilter())
    plain_formatter = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S")
    handler.setFormatter(plain_formatter if sys.stderr.isatty() else JsonFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in _VERBOSE_LIBRARIES:  # at lower levels these also log URLs, which may contain secrets
        logging.getLogger(name).setLevel(logging.ERROR)
