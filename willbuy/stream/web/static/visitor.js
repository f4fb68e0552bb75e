// The visitors who are on the site, and the dialog that shows one of them or of the audience.

import { tile } from "./cards.js";
import { bar, byId, element, id, ids, note, put, replace, table } from "./elements.js";
import { ask, settle } from "./requests.js";
import { NO_MODEL, amount, duration, instant, percent, timeOfDay, whole } from "./words.js";

const dialog = byId("visitor");
let shown = null; // what the dialog is about: { session, isOpen }

const list = (texts) => element("ul", "", ...texts.map((text) => element("li", "", text)));
const names = (basket) => basket.map(({ item }) => item);

// A row's first cell. A click anywhere in the row opens it: see `onRowClick`.
export function who({ session, user, holdout }) {
  const button = Object.assign(element("button", "link", id(session)), { value: session });
  const more = [user && element("div", "quiet", "user ", id(user)), holdout && note("held out")];
  return element("div", "", button, ...more.filter(Boolean));
}

export function onRowClick(name, open) {
  byId(name).addEventListener("click", ({ target }) => {
    const button = target.closest("tr")?.querySelector("button");
    if (button && (getSelection().isCollapsed || button.contains(target))) open(button.value);
  });
}

export function showVisitors(now) {
  const about = now.is_sample ? "about " : "", hasModel = now.expected_orders != null;
  const open = `clicked in the last ${duration(now.active_for)}, of ${whole(now.open_visits)} open visits`;
  tile("active", about + whole(now.active), open);
  if (hasModel) tile("orders", about + now.expected_orders.toFixed(1), "the sum of their chances to order");
  else tile("orders", "–", "needs a model");
  if (now.expected_revenue == null) tile("revenue", "–", "needs open visits with prices, and a model");
  else tile("revenue", about + whole(now.expected_revenue), "each chance times its cart or likely basket");

  if (!now.likeliest.length) {
    const none = now.open_visits ? "Every open visit has an order." : "No visit is open.";
    return put("likeliest", note(hasModel ? none : NO_MODEL));
  }
  const rows = now.likeliest.map((score) => [
    who(score),
    bar(score.probability),
    `${whole(score.clicks)}, last ${timeOfDay(score.ts)}`,
    ids(score.carted, 3),
    ids(names(score.items), 3),
    list(score.reasons),
  ]);
  const heads = ["Visitor", "Chance", "Clicks", "Cart", "Likely items", "Why"];
  const sample = now.is_sample ? [note("These are picked from a sample of the open visits.")] : [];
  put("likeliest", table(heads, rows, "stacked visitors"), ...sample);
}

export function showNoVisitors(why) {
  for (const name of ["active", "orders", "revenue"]) tile(name, "–", "not known just now");
  put("likeliest", note(why));
}

function showFacts(facts) {
  const known = Object.entries(facts).filter(([, value]) => value != null);
  const rows = known.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]);
  put("visitor-facts", element("dl", "", ...rows));
}

function showEvents(events) {
  const rows = events.map(({ ts, kind, item, page, price }) => [
    element("time", "", `${instant(ts).slice(0, 10)} ${timeOfDay(ts)}`),
    kind,
    (item ?? page) ? id(item ?? page) : "",
    price ? amount(price) : "",
  ]);
  put("visitor-events", table(["UTC", "Kind", "Item or page", "Price"], rows));
}

function open(session, isOpen, state) {
  shown = { session, isOpen };
  getSelection().removeAllRanges();
  for (const name of ["visitor-facts", "visitor-events"]) replace(name);
  replace("visitor-state", note(state));
  dialog.showModal();
  return shown;
}

export async function refreshOpenVisit() {
  const asked = shown;
  if (!dialog.open || !asked.isOpen) return;
  const show = ({ score, events }) => {
    if (asked !== shown) return;
    replace("visitor-state", note("This visit is open."));
    showFacts({
      Session: id(score.session),
      User: score.user && id(score.user),
      "Chance of an order": percent(score.probability),
      Holdout: score.holdout ? "Yes: leave this visitor alone." : null,
      Why: list(score.reasons),
      Cart: ids(score.carted),
      "Likely items": ids(names(score.items)),
      Value: score.value && amount(score.value),
      Bought: score.bought?.length ? ids(score.bought) : null,
    });
    showEvents(events);
  };
  await settle(ask("dashboard/visit", { session: asked.session }, { seconds: 10 }), show, (refusal) => {
    const why = refusal.error === "not_open" ? "This visit has ended." : refusal.message;
    if (asked === shown) replace("visitor-state", element("p", "bad", `Not live. ${why}`));
  });
}

export function openEndedVisit(row) {
  const asked = open(row.session, false, "Reading this visitor's events from Kafka…");
  showFacts({
    Session: id(row.session),
    User: row.user && id(row.user),
    "Visit ended": `${instant(row.ended_at)} UTC`,
    "Chance in that visit": percent(row.probability),
    "Chance within 7 days": row.return_probability && percent(row.return_probability),
    Cart: ids(row.carted),
    "Likely items": ids(row.items),
    Value: row.value && amount(row.value),
  });
  const say = (text) => asked === shown && replace("visitor-state", note(text));
  const query = { session: row.session, ended_at: Date.parse(row.ended_at) };
  const show = (events) => {
    say("This visit has ended. Reasons are given only while a visit is open.");
    if (asked === shown) showEvents(events);
  };
  settle(ask("dashboard/events", query), show, (refusal) => say(refusal.message));
}

onRowClick("likeliest", (session) => {
  open(session, true, "Loading…");
  refreshOpenVisit();
});
