import { chart, element } from "./charts.js";

const byId = (id) => document.getElementById(id);
const whole = (number) => Math.round(number).toLocaleString("en");
const short = new Intl.NumberFormat("en", { notation: "compact" }).format;
const percent = (share, digits = 1) => `${(share * 100).toFixed(digits)}%`;
const instant = (ms) => new Date(ms).toISOString().slice(0, 16).replace("T", " ");
const note = (text) => element("p", "quiet", text);
const id = (text) => Object.assign(element("code", "", text), { title: text });
const NO_MODEL = "There is no model yet. Run `willbuy retrain`.";

function ago(ms) {
  const units = [["d", 864e5], ["h", 36e5], ["min", 6e4]];
  const [unit, size] = units.find(([, size]) => ms >= 2 * size) ?? ["s", 1e3];
  return `${Math.floor(Math.max(ms, 0) / size)} ${unit} ago`;
}

// Leave alone what has not changed, and what the reader is selecting in order to copy it.
function put(name, ...children) {
  const holder = byId(name), fresh = holder.cloneNode(), selection = getSelection();
  fresh.append(...children);
  const isSelected = !selection.isCollapsed && holder.contains(selection.anchorNode);
  if (!isSelected && !fresh.isEqualNode(holder)) holder.replaceChildren(...fresh.childNodes);
}

function table(heads, rows, ifEmpty) {
  if (!rows.length) return note(ifEmpty);
  const line = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  return element("table", "", line("th", heads), ...rows.map((cells) => line("td", cells)));
}

function chance(probability) {
  const bar = element("i");
  bar.style.width = percent(probability);
  return element("span", "chance", percent(probability, 0), bar);
}

function showTiles(seen) {
  const last = seen.periods.at(-1);
  put("rate", whole(seen.events_a_second));
  put("events", `${whole(seen.events)} in all`);
  put("lag", whole(seen.lag));
  put("open", whole(seen.open_sessions));
  put("predictions", `${whole(seen.predictions)} predictions`);
  put("actual", last ? percent(seen.actual, 2) : "–");
  put("predicted", last ? `${percent(seen.predicted, 2)} predicted` : "no visits to judge by");
  put("score", last ? whole(last.score) : "–");
  put("best", last ? `of a best possible ${whole(last.max_score)}` : "no visits to judge by");
  put("model", seen.model ?? "None");
  put("trained", seen.model ? `trained ${ago(seen.at - seen.model_created)}` : "run willbuy retrain");
}

function showCharts(seen) {
  const draw = (name, options) => put(name, chart(byId(name).clientWidth, options));
  const column = (rows, name) => rows.map((row) => row[name]);
  const busyFrom = seen.moments.findIndex((moment) => moment.events || moment.lag);
  const moments = seen.moments.slice(Math.min(Math.max(busyFrom - 2, 0), seen.moments.length - 30));
  const small = { times: column(moments, "at"), least: 4, value: short, steps: 2 };
  draw("traffic", {
    ...small,
    lines: { "events a second": column(moments, "events") },
    height: 70,
  });
  draw("lags", {
    ...small,
    lines: { "records waiting": column(moments, "lag") },
    height: 86,
    time: (at) => new Date(at).toISOString().slice(11, 19),
  });

  const periods = seen.periods;
  if (!periods.length) {
    const why = "No visit has ended that has known buys and that the model was not trained on.";
    for (const name of ["rates", "scores"]) put(name, note(seen.model ? why : NO_MODEL));
    return;
  }
  const marks = periods.flatMap((period) => period.swaps.map((model) => [period.start, model]));
  const shared = { times: column(periods, "start"), marks, time: instant };
  draw("rates", {
    ...shared,
    lines: { actual: column(periods, "actual"), predicted: column(periods, "predicted") },
    least: 0.01,
    value: (share) => `${+(share * 100).toFixed(1)}%`,
  });
  draw("scores", {
    ...shared,
    lines: { score: column(periods, "score"), "best possible": column(periods, "max_score") },
    least: 4,
    value: short,
  });
}

function showSessions(seen) {
  const items = (basket) => element("span", "", ...basket.slice(0, 3).map(({ item }) => id(item)));
  const open = seen.likeliest.map((lead) => [
    id(lead.session),
    chance(lead.probability),
    element("div", "clicks", element("div", "quiet", latest(lead)), ...lead.clicked.map(id)),
    element("ul", "", ...lead.reasons.map((reason) => element("li", "", reason))),
  ]);
  const none = seen.open_sessions ? "Waiting for the next clicks." : "No session is open.";
  put("likeliest", table(["Session", "Chance", "Clicks", "Why"], open, seen.model ? none : NO_MODEL));

  const left = seen.left.map((visit) => [
    element("div", "", id(visit.session), element("time", "quiet", instant(visit.ended_at))),
    chance(visit.probability),
    whole(visit.clicks),
    items(visit.items),
  ]);
  const heads = ["Session, ended", "Chance", "Clicks", "Likely items"];
  put("left", table(heads, left, seen.model ? "None so far." : NO_MODEL));
}

function latest({ clicks, clicked }) {
  return clicks > clicked.length ? `${whole(clicks)}, ending with` : whole(clicks);
}

function showUpkeep({ at, rejects, workers, round }) {
  const causes = Object.entries(rejects).map(([cause, count]) => [cause, whole(count)]);
  put("rejects", table(["Cause", "Records"], causes, "No record has been rejected."));
  const rows = workers.map((each) => [
    each.name,
    each.is_ready ? whole(each.partitions) : "joining",
    each.model ?? "none",
  ]);
  put("workers", table(["Worker", "Partitions", "Model"], rows, "None has reported yet."));
  if (!round) return put("round", note("No round has run."));
  const outcome = element("b", round.outcome === "failed" ? "bad" : "", round.outcome);
  const when = element("p", "", round.version ?? "", " ", outcome, ` ${ago(at - round.at)}`);
  put("round", when, note(round.why));
}

function showState(state, problems) {
  byId("state").className = `pill ${problems.length ? "bad" : "good"}`;
  put("state", state);
  put("problems", ...problems.map((problem) => element("p", "bad", problem.cause ? `${problem.cause} ${problem.remedy}` : problem)));
}

async function refresh() {
  const token = sessionStorage.getItem("token"), main = document.querySelector("main");
  // A header holds bytes, and the worker compares them with the token's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token ?? ""));
  const headers = token ? { Authorization: `Bearer ${bytes}` } : {};
  let response, seen = { detail: "The worker does not answer. Trying again." };
  try {
    response = await fetch("overview", { headers, signal: AbortSignal.timeout(10_000) });
    seen = await response.json();
  } catch {
    response = null;
  }
  const isLocked = response?.status === 401;
  byId("login").hidden = !isLocked;
  byId("wrong").hidden = !token;
  byId("state").hidden = isLocked;
  main.classList.toggle("stale", !response?.ok);
  if (!response?.ok) return showState("No connection", isLocked ? [] : [seen.detail]);
  main.hidden = false;
  showState(seen.problems.length ? "Needs attention" : "All is well", seen.problems);
  put("clock", seen.time ? `Event time ${instant(seen.time)} UTC` : "Waiting for the first event");
  for (const show of [showTiles, showCharts, showSessions, showUpkeep]) show(seen);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value);
  refresh();
});

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
