// Keep the page up to date, and say so whenever its figures are not live.

import { followAudience } from "./audience.js";
import { showOverview } from "./cards.js";
import { byId, element, replace } from "./elements.js";
import { ask, everySecond, settle } from "./requests.js";
import { refreshOpenVisit, showNoVisitors, showVisitors } from "./visitor.js";
import { duration, instant, timeOfDay } from "./words.js";

const main = document.querySelector("main");
const OLD = 5000, QUIET = 60_000, BEHIND = 2 * 36e5;
let answeredAt = null;

// This is never paused by a selection.
function showState(state, problems, notes, { isLive }) {
  byId("state").className = `pill ${problems.length || !isLive ? "bad" : "good"}`;
  replace("state", state);
  const lines = problems.map(({ cause, remedy = "" }) => [element("b", "", cause), " ", remedy]);
  replace("problems", ...lines.map((line) => element("p", "bad", ...line)));
  replace("notes", ...notes.map((text) => element("p", "", text)));
  main.classList.toggle("stale", !isLive);
}

function showOld(state, problems) {
  const notes = answeredAt ? [`Not live: the figures are those of ${timeOfDay(answeredAt)} UTC.`] : [];
  showState(state, problems, notes, { isLive: false });
}

// Say why the figures stand still, or are not of the present.
function whyNotNow(seen) {
  const silence = seen.at - seen.last_record, time = seen.time && `${instant(seen.time)} UTC`;
  if (!seen.time) return "Waiting for the first event.";
  if (seen.replay === "finished") return `The replay has finished. The figures stand at ${time}.`;
  if (seen.replay === "running") return `This is a replay. "Now" is ${time}.`;
  if (seen.last_record && silence > QUIET) return `No record has come for ${duration(silence)}.`;
  if (seen.at - seen.time > BEHIND) return `The stream is not at the present. "Now" is ${time}.`;
  return null;
}

function show(seen) {
  const isCutOff = seen.problems.some(({ code }) => code === "kafka_unreachable");
  const still = isCutOff ? "Not live: the figures stand still until Kafka answers." : whyNotNow(seen);
  const state = seen.problems.length ? "Needs attention" : "All is well";
  answeredAt = Date.now();
  lock(false);
  main.hidden = false;
  showState(state, seen.problems, [still, ...seen.notes].filter(Boolean), { isLive: !isCutOff });
  replace("clock", seen.time ? `Event time ${instant(seen.time)} UTC` : "");
  showOverview(seen);
  if (!isCutOff) followAudience(seen);
}

function complain({ error, message }) {
  lock(error === "token");
  showOld(error === "starting" ? "Starting" : "No connection", error === "token" ? [] : [{ cause: message }]);
}

function lock(isLocked) {
  byId("login").hidden = !isLocked;
  byId("wrong").hidden = !sessionStorage.getItem("token");
  byId("state").hidden = isLocked;
}

const refresh = () => settle(ask("overview", {}, { seconds: 5 }), show, complain);

async function refreshVisitors() {
  if (main.hidden) return;
  const asked = ask("dashboard/visitors", {}, { seconds: 20 });
  await settle(asked, showVisitors, (refusal) => showNoVisitors(refusal.message));
}

// A page that was hidden has not been asking.
document.addEventListener("visibilitychange", () => {
  if (answeredAt && Date.now() - answeredAt > OLD) showOld("Connecting", []);
});

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value);
  refresh();
});

await refresh();
for (const work of [refresh, refreshVisitors, refreshOpenVisit]) everySecond(work);
