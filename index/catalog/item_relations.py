"""A directed relation between item ids: the shop's pins, or its blocks."""

from collections.abc import Iterable


class ItemRelations:
    """Keyed by id, because a target may not be in the catalog yet. It is truthy if it has any pair."""

    def __init__(self) -> None:
        self._targets: dict[str, list[str]] = {}
        self._sources: dict[str, set[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._targets)

    def set_targets(self, source_id: str, target_ids: Iterable[str | int]) -> None:
        """Replace the targets of `source_id`."""
        for target_id in self._targets.pop(source_id, ()):
            self._sources[target_id].discard(source_id)
        for target_id in map(str, target_ids):
            self._targets.setdefault(source_id, []).append(target_id)
            self._sources.setdefault(target_id, set()).add(source_id)

    def get_targets(self, source_ids: Iterable[str]) -> list[str]:
        return [target_id for source_id in source_ids for target_id in self._targets.get(source_id, ())]

    def get_sources(self, target_ids: Iterable[str]) -> list[str]:
        return [source_id for target_id in target_ids for source_id in self._sources.get(target_id, ())]
