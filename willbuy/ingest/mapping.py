"""What a shop calls its fields and event types. Files and topics share this mapping."""

import functools
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CART, CLICK
from willbuy.schemas.settings import Settings

# Best first. The very first is the name in willbuy's own messages, which is always understood.
# GA4's session number comes after its visitor id, since two visitors can share one.
USUAL_FIELDS = {
    "session": "session session_id user_session visit_id visitor_id visitor user_pseudo_id "
    "anonymous_id ga_session_id",
    "time": "ts timestamp event_time event_timestamp datetime time occurred_at created_at date",
    "item": "item item_id product_id sku product",
    "type": "type event_type event_name event action",
    "category": "category category_id item_category product_category category_code",
    "user": "user user_id customer_id visitor_id user_pseudo_id",
    "price": "price item_price unit_price",
    "quantity": "quantity qty",
    "items": "items products line_items",
    "labelled": "labelled",
}
USUAL_TYPES = {
    CLICK: "click view view_item product_view product_viewed",
    CART: "cart add_to_cart product_added",
    BUY: "buy purchase transaction order order_completed",
}
REQUIRED = ("session", "time", "item")
LONGEST_NAME = 200


@functools.lru_cache(maxsize=256)
def plain(name: str) -> str:
    """Drop case and punctuation.

    >>> plain("Session ID") == plain("session_id") == plain("sessionId")
    True
    """
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name))).lower() or name


@dataclass(frozen=True, slots=True)
class Mapping:
    fields: dict[str, list[str]]  # for each role, the names that it may have, best first
    kinds: dict[str, int]  # by the plain name of the event type
    date_order: str

    @classmethod
    def of(cls, settings: Settings) -> Self:
        fields = {}
        for role, names in USUAL_FIELDS.items():
            own, usual = _split(getattr(settings, f"{role}_field", "")), names.split()
            fields[role] = [*own, usual[0]] if own else usual
        types = {CLICK: settings.click_types, CART: settings.cart_types, BUY: settings.buy_types}
        usual_kinds: dict[str, int] = {}
        own_kinds: dict[str, int] = {}
        for kind, names in USUAL_TYPES.items():
            own, usual = _split(types[kind]), names.split()
            usual_kinds |= {plain(name): kind for name in (usual[:1] if own else usual)}
            for name in own:
                if own_kinds.setdefault(plain(name), kind) != kind:
                    raise WillbuyError(f"The settings give the event type {name!r} two meanings.")
        kinds = usual_kinds | own_kinds
        used = {name: kind for name, kind in kinds.items() if settings.carts or kind != CART}
        return cls(fields, used, settings.date_order)

    def columns(self, header: Iterable[str]) -> dict[str, str]:
        """Choose a column for every role that has one."""
        known = {plain(name): name for name in reversed(list(header))}
        found = {
            role: [known[plain(name)] for name in names if plain(name) in known]
            for role, names in self.fields.items()
        }
        return {role: names[0] for role, names in found.items() if names}

    def kind(self, event_type: str) -> int | None:
        """Give CLICK, CART or BUY, or None for a type that is ignored."""
        return self.kinds.get(plain(event_type)) if len(event_type) <= LONGEST_NAME else None

    def by_user(self) -> Self:
        """Let the user stand in for the session, in a log that has no session ids."""
        if self.fields["session"] != USUAL_FIELDS["session"].split():
            return self  # The settings name a session field, so its absence is a mistake.
        return replace(self, fields=self.fields | {"session": self.fields["user"]})


def _split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]
