"""What an unattended round asks of the versions before it."""

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.times import MIN_TIME
from willbuy.storage.history import History
from willbuy.storage.registry import Registry, number_of
from willbuy.storage.version import Version


class TooEarly(WillbuyError):
    """There is not enough to learn from yet. An unattended round is skipped for it, not failed."""


def check_news(registry: Registry, current: Version | None, history: History, until: int) -> None:
    """Raise TooEarly if training up to `until` would only repeat the newest version."""
    try:
        name = max(registry.names(), key=number_of, default="")
        newest = registry.manifest(name)
    except WillbuyError:  # There is none, or it is damaged.
        return
    pointer, past = registry.pointer(), history.past()
    has_served = name in (pointer.current, *pointer.earlier, *pointer.rolled_back)
    was_to_serve = newest.notes["verdict"]["passed"] and not newest.notes.get("no_promote")
    if (
        (pointer.current and not current)  # The current one is damaged.
        or (was_to_serve and not has_served)  # Its round was cut short.
        or newest.drops != history.index.drops
        or any(not part.stream and part not in newest.parts for part in past.parts)
        or any(map(len, past.pieces(newest.trained[1], until)))
    ):
        return
    raise TooEarly(f"Nothing is new to learn from since {name}.")


def rolled_back_until(registry: Registry) -> int | None:
    """Give the end of what the versions saw that were given up for an older one, if any were."""
    pointer = registry.pointer()
    current = number_of(pointer.current or "v0")
    newer = [name for name in pointer.earlier if number_of(name) > current]
    if not (left := [*pointer.rolled_back, *newer]):
        return None
    ends = [MIN_TIME]
    for name in left:
        try:
            ends.append(registry.manifest(name).trained[1])
        except WillbuyError:  # Pruned long since, or damaged.
            continue
    return max(ends)
