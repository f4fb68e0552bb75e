// The cards that show /overview.

import { lineChart } from "./charts.js";
import { bar, byId, element, id, note, put, table } from "./elements.js";
import { NO_MODEL, amount, duration, instant, percent, short, timeOfDay, whole } from "./words.js";

const column = (rows, name) => rows.map((row) => row[name]);
const lines = (labels, value) => labels.map((label) => ({ label, value }));

const drawRates = lineChart("rates", {
  lines: lines(["actual", "predicted"], (share) => percent(share, 2)),
  tick: (share) => `${+(share * 100).toFixed(2)}%`,
  time: instant,
  least: 0.01,
});
const counts = { tick: short, least: 4 };
const drawScores = lineChart("scores", {
  ...counts,
  lines: lines(["score", "best possible"], whole),
  time: instant,
});
const drawTraffic = lineChart("traffic", {
  ...counts,
  lines: lines(["events a second", "records waiting"], whole),
  time: timeOfDay,
});

export function tile(name, figure, meaning) {
  put(name, element("b", "", figure), element("small", "", meaning));
}

export function showOverview(seen) {
  for (const show of [showBuyRate, showMix, showLift, showTraffic, showRecords, showWorkers]) {
    show(seen);
  }
}

function whyNoRates(seen) {
  if (!seen.model) return NO_MODEL;
  if (!seen.predictions) return "No visit has ended yet. One ends a timeout after its last click.";
  if (seen.buy_delay) return `Waiting ${duration(seen.buy_delay)} for the first visits' orders.`;
  return leftOut(seen) || "No visit has ended lately.";
}

function leftOut({ in_sample, unlabelled }) {
  const reasons = [
    in_sample && `${whole(in_sample)} visits that the model was trained on`,
    unlabelled && `${whole(unlabelled)} visits whose orders are not sent`,
  ].filter(Boolean);
  return reasons.length ? `Left out: ${reasons.join(", and ")}.` : "";
}

function showBuyRate(seen) {
  const { periods, buy_delay } = seen, times = column(periods, "start");
  const marks = periods.flatMap(({ start, swaps }) => swaps.map((model) => [start, model]));
  drawRates(times, [column(periods, "actual"), column(periods, "predicted")], marks);
  drawScores(buy_delay ? [] : times, [column(periods, "score"), column(periods, "max_score")], marks);
  if (!seen.visits) {
    tile("actual", "–", "no ended visit to judge by");
    for (const name of ["rates-note", "scores-note"]) put(name, note(whyNoRates(seen)));
    return;
  }
  const judged = `of ${whole(seen.visits)} ended visits bought; ${percent(seen.predicted, 2)} predicted`;
  tile("actual", percent(seen.actual, 2), judged);
  const more = buy_delay
    ? `Orders come late, so the last ${duration(buy_delay)} wait for theirs.`
    : `${marks.length ? "A dashed line is a new model. " : ""}${leftOut(seen)}`;
  put("rates-note", note(`The share of ended visits that bought. The lines should agree. ${more}`));
  const score = buy_delay
    ? "It needs each visit's own order, and most orders come after their visits have ended."
    : "The RecSys 2015 measure, summed: it rises with each buyer and basket that was named right.";
  put("scores-note", note(score));
}

function showMix(seen) {
  if (!seen.event_mix.length) return put("mix", note(whyNoRates(seen)));
  const rows = seen.event_mix.map(({ kind, latest_day, trained }) => [
    kind,
    bar(latest_day, 1),
    trained == null ? "unknown" : bar(trained, 1),
  ]);
  const meaning = "The share of visits with each kind of event. A large change misleads the model.";
  put("mix", note(meaning), table(["Kind", "Latest day", "In training"], rows));
}

function showLift({ lift, has_holdout, at }) {
  byId("lift-card").hidden = !lift && !has_holdout;
  if (!lift) return put("lift", note("There is a holdout. Run `willbuy lift` to compare with it."));
  const row = (name, { acted_on, holdout, gain, interval }, words) => [
    name,
    words(acted_on),
    words(holdout),
    `${words(gain)} (${interval.map(words).join(" to ")})`,
  ];
  const rows = [row("Share who ordered", lift.order_rate, (share) => percent(share, 2))];
  if (lift.revenue) rows.push(row("Revenue for each", lift.revenue, amount));
  const heads = [
    "In the 7 days after",
    `${whole(lift.acted_on.visitors)} acted on`,
    `${whole(lift.holdout.visitors)} held out`,
    "Gain (95% interval)",
  ];
  const measured = `${lift.selection}. Measured ${duration(at - lift.at)} ago by \`willbuy lift\`.`;
  put("lift", element("p", "", lift.verdict), table(heads, rows), note(measured));
}

function showTraffic({ moments, events, predictions }) {
  const busyFrom = moments.findIndex((moment) => moment.events || moment.lag);
  const shown = moments.slice(Math.min(Math.max(busyFrom - 2, 0), moments.length - 30));
  drawTraffic(column(shown, "at"), [column(shown, "events"), column(shown, "lag")]);
  const totals = `${whole(events)} events and ${whole(predictions)} predictions in all.`;
  put("traffic-note", note(`Events taken in, and records that wait in Kafka. ${totals}`));
}

function showRecords({ rejects, ignored_types, emptied, totals }) {
  const each = (fate, counts) =>
    Object.entries(counts).slice(0, 6).map(([name, count]) => [fate, id(name), count]);
  const rows = [
    ...each("Rejected, for", rejects),
    ...each("Ignored, of the type", ignored_types),
    ...each("Unreadable, and left empty", emptied),
    ["Late", "over a timeout after their time", totals.late],
    ["Corrected", "dated in the future", totals.corrected],
    ["Backfilled", "over a day old: for the next model", totals.backfilled],
    ["In no visit", "pages and steps with no click near them", totals.stray_context],
    ["Repeated", "counted once", totals.repeated],
  ].flatMap(([fate, which, count]) => (count ? [[fate, which, whole(count)]] : []));
  put("records", rows.length ? table(["What", "Which", "Count"], rows) : note("None so far."));
}

function showWorkers({ at, workers, model, model_created, round }) {
  const rows = workers.map((each) => [
    id(each.name),
    each.is_ready ? whole(each.partitions) : "joining",
    each.model ?? "none",
  ]);
  const trained = model ? `${model} was trained ${duration(at - model_created)} ago.` : NO_MODEL;
  const retrained = round
    ? `The last retrain, ${duration(at - round.at)} ago: ${round.outcome}. ${round.why}`
    : "No retrain has run.";
  put("workers", table(["Worker", "Partitions", "Model"], rows), note(trained), note(retrained));
}
