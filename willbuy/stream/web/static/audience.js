// The audience, a page at a time. Making the list reads Kafka, so it is renewed sparingly.

import { bar, byId, element, ids, note, put, replace, table } from "./elements.js";
import { ask, settle } from "./requests.js";
import { onRowClick, openEndedVisit, who } from "./visitor.js";
import { NO_MODEL, amount, instant, whole } from "./words.js";

const ROWS = 10, LEAST_PAUSE = 20_000;
let page = null, hasModel = false, isLoading = false;
let renewAt = 0, listedFor = null; // when the list may be made again, and the counts it was made at

function show() {
  const { rows, offset, total } = page;
  const ranksByReturn = rows.some((row) => row.return_probability != null);
  const meaning =
    `Visits that ended in the 24 hours to ${instant(page.as_of)} UTC, whose visitors have not ` +
    `bought or come back. The chance is that of an order ` +
    `${ranksByReturn ? "within 7 days" : "in that visit"}.`;
  replace("audience-note", note([meaning, ...page.left_out].join(" ")));
  const cells = rows.map((row) => [
    who(row),
    bar(row.return_probability ?? row.probability),
    element("time", "", instant(row.ended_at)),
    ids(row.carted, 3),
    ids(row.items, 3),
    amount(row.value),
  ]);
  const heads = ["Visitor", "Chance", "Ended", "Cart", "Likely items", "Value"];
  const none = page.visits ? `None of its ${whole(page.visits)} visits is left to list.` : "No visit has ended.";
  replace("audience", rows.length ? table(heads, cells, "stacked visitors") : note(hasModel ? none : NO_MODEL));
  put("rows", rows.length ? `${whole(offset + 1)} to ${whole(offset + rows.length)} of ${whole(total)}` : "");
}

function complain(refusal) {
  replace("audience-note", element("p", "bad", `The list could not be renewed. ${refusal.message}`));
  listedFor = null;
}

function enableButtons() {
  const offset = page?.offset ?? 0, total = page?.total ?? 0;
  const usable = { previous: offset, next: offset + ROWS < total, download: total, reload: true };
  for (const [name, isUsable] of Object.entries(usable)) byId(name).disabled = isLoading || !isUsable;
}

async function request(query, read, use) {
  const began = Date.now();
  isLoading = true;
  enableButtons();
  if (!page) replace("audience-note", note("Reading the list from Kafka…"));
  await settle(ask("audience", query, { read }), use, complain);
  renewAt = Date.now() + Math.max(LEAST_PAUSE, 10 * (Date.now() - began));
  isLoading = false;
  enableButtons();
}

function load(offset) {
  request({ offset, limit: ROWS }, "json", (answer) => {
    page = answer;
    show();
  });
}

function save(file) {
  const link = Object.assign(element("a"), { href: URL.createObjectURL(file), download: "audience.csv" });
  link.click();
  URL.revokeObjectURL(link.href);
}

// Renew the first page once there is news, unless the reader is busy with it.
export function followAudience({ events, predictions, model }) {
  const counts = `${events} ${predictions}`;
  const isBusy = isLoading || page?.offset || byId("visitor").open || !getSelection().isCollapsed;
  hasModel = Boolean(model);
  if (counts === listedFor || isBusy || Date.now() < renewAt) return;
  listedFor = counts;
  load(0);
}

byId("previous").addEventListener("click", () => load(page.offset - ROWS));
byId("next").addEventListener("click", () => load(page.offset + ROWS));
byId("reload").addEventListener("click", () => load(0));
byId("download").addEventListener("click", () => request({ format: "csv" }, "blob", save));
onRowClick("audience", (session) => openEndedVisit(page.rows.find((row) => row.session === session)));
