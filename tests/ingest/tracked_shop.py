"""One shop's events, written as each tracker writes them."""

import json

from willbuy.schemas.times import format_instant
from willbuy.schemas.trackers import load_tracker

T = 1_710_410_400_000
ECOMMERCE = "com.snowplowanalytics.snowplow.ecommerce"

# The second, the device, the user, the kind and the items. Ann logs in midway, takes one item out
# of her cart, and her order comes from the server.
STORY = [
    (0, "d1", None, "page", []),
    (10, "d1", None, "click", ["1"]),
    (20, "d1", None, "cart", ["1"]),
    (25, "d2", None, "click", ["2"]),
    (30, "d1", None, "click", ["2"]),
    (40, "d1", None, "cart", ["2"]),
    (45, "d1", None, "click", ["3"]),
    (50, "d1", "ann", "cart", ["3"]),
    (60, "d1", "ann", "uncart", ["1"]),
    (70, "d1", "ann", "checkout", ["2", "3"]),
    (75, "d2", None, "noise", ["2"]),
    (80, None, "ann", "buy", ["2", "3"]),
]
KINDS = ("click", "cart", "uncart", "checkout", "page", "buy", "noise")
URL = "https://shop.example/Shoes?email=a@b.example#top"


def named(kind, names):
    return dict(zip(KINDS, names.split(","), strict=True))[kind]


def own(ts, device, user, kind, items):
    base = {"session": device, "ts": ts, "user": user, "type": kind}
    base |= {"page": "/shoes"} if device else {}
    if kind in ("page", "checkout"):
        return [base]
    return [base | {"item": item, "price": 9.5} for item in items if kind != "noise"]


def ga4(ts, device, user, kind, items):
    names = "view_item,add_to_cart,remove_from_cart,begin_checkout,page_view,purchase,click"
    params = [{"key": "engaged", "value": {"string_value": None, "int_value": 1}}]
    if device:
        params.append({"key": "page_location", "value": {"string_value": URL, "int_value": None}})
    return {
        "event_timestamp": ts * 1000,
        "event_name": named(kind, names),
        "event_params": params,
        "user_id": user,
        "user_pseudo_id": device,
        "items": [{"item_id": "(not set)", "item_name": item, "price": 9.5} for item in items],
    }


def segment(ts, device, user, kind, items):
    names = "Product Viewed,Product Added,Product Removed,Checkout Started,,Order Completed,Shared"
    products = [{"product_id": item, "sku": f"s{item}", "price": 9.5} for item in items]
    properties = {"products": products} if len(items) != 1 else products[0]
    call = {"type": "page"} if kind == "page" else {"type": "track", "event": named(kind, names)}
    return call | {
        "messageId": f"m{ts}",
        "anonymousId": device,
        "userId": user,
        "timestamp": format_instant(ts),
        "context": {"page": {"path": "/Shoes" if device else None}},
        "properties": properties,
    }


def amplitude(ts, device, user, kind, items):
    call = segment(ts, device, user, kind, items)
    return {
        "event_type": call.get("event", "[Amplitude] Page Viewed"),
        "event_time": format_instant(ts)[:-1].replace("T", " ") + "000",
        "device_id": device,
        "session_id": T if device else -1,
        "user_id": user,
        "event_properties": call["properties"] | {"[Amplitude] Page URL": device and URL},
    }


def shopify(ts, device, user, kind, items):
    if not device:
        lines = [
            {"id": 900 + int(item), "product_id": int(item), "price": "9.50"} for item in items
        ]
        order = {"admin_graphql_api_id": "gid://shopify/Order/1", "name": "#1001"}
        order |= {"financial_status": "paid", "created_at": format_instant(ts)}
        return order | {"customer": {"id": user}, "line_items": lines}
    names = (
        "product_viewed,product_added_to_cart,product_removed_from_cart,checkout_started,"
        "page_viewed,checkout_completed,collection_viewed"
    )
    variants = [{"id": f"v{i}", "price": {"amount": 9.5}, "product": {"id": i}} for i in items]
    data = {"checkout": {"lineItems": [{"id": "l", "variant": each} for each in variants]}}
    if len(items) == 1:
        line = {"cartLine": {"merchandise": variants[0]}}
        data = {"productVariant": variants[0]} if kind == "click" else line
    return {
        "id": f"e{ts}",
        "name": named(kind, names),
        "type": "standard",
        "clientId": device,
        "timestamp": format_instant(ts),
        "context": {"document": {"location": {"href": URL}}},
        "init": {"data": {"customer": user and {"id": user}}},
        "data": data,
    }


def _snowplow(ts, device, user, kind, items):
    action = named(kind, "product_view,add_to_cart,remove_from_cart,checkout_step,,transaction,")
    name = {"page": "page_view", "noise": "page_ping"}.get(kind, "snowplow_ecommerce_action")
    fields = {"event": "unstruct" if action else name, "event_name": name, "user_id": user}
    fields |= {"derived_tstamp": format_instant(ts), "domain_userid": device}
    fields |= {"page_url": device and URL}
    return fields, action and {"type": action}, [{"id": item, "price": 9.5} for item in items]


def snowplow(*event):
    fields, action, products = _snowplow(*event)
    vendor = ECOMMERCE.replace(".", "_")
    fields[f"unstruct_event_{vendor}_snowplow_ecommerce_action_1"] = action or None
    return fields | {f"contexts_{vendor}_product_1": products}


def snowplow_tsv(*event):
    def described(name, data):
        return {"schema": f"iglu:{name}/jsonschema/1-0-2", "data": data}

    fields, action, products = _snowplow(*event)
    entities = [described("com.acme/page", {"id": "no product"})]
    entities += [described(f"{ECOMMERCE}/product", each) for each in products]
    fields["contexts"] = json.dumps(described("com.snowplowanalytics.snowplow/contexts", entities))
    if action:
        inner = described(f"{ECOMMERCE}/snowplow_ecommerce_action", action)
        fields["unstruct_event"] = json.dumps(described("com.snowplowanalytics.snowplow/e", inner))
    return "\t".join(fields.get(name) or "" for name in load_tracker("snowplow").tsv_columns)


WRITERS = {
    each.__name__: each for each in (ga4, segment, amplitude, shopify, snowplow, snowplow_tsv)
}


def values(writer, story=STORY, start=T):
    """Give the story as Kafka values, which are also a file's lines."""
    written = [writer(start + 1000 * second, *rest) for second, *rest in story]
    records = [record for each in written for record in (each if type(each) is list else [each])]
    return [(each if type(each) is str else json.dumps(each)).encode() for each in records]
