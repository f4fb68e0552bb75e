// Build and update the page. Strings only ever become text nodes, so an id cannot become markup.

import { percent } from "./words.js";

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export const note = (text) => element("p", "quiet", text);
export const id = (text) => element("code", "", text);

// The commas keep ids apart when they are copied.
export function ids(texts, most = Infinity) {
  if (!texts?.length) return "–";
  const listed = texts.slice(0, most).flatMap((text) => [", ", id(text)]).slice(1);
  return element("span", "", ...listed, texts.length > most ? ` and ${texts.length - most} more` : "");
}

export function bar(share, digits = 0) {
  const filled = element("i");
  filled.style.width = percent(share);
  return element("span", "bar", percent(share, digits), filled);
}

// On a narrow screen a table of the class "stacked" shows each cell under its column's name.
export function table(heads, rows, className = "") {
  const cell = (content, at) => {
    const made = element("td", "", content);
    made.dataset.label = heads[at];
    return made;
  };
  const head = element("tr", "", ...heads.map((name) => element("th", "", name)));
  return element("table", className, head, ...rows.map((cells) => element("tr", "", ...cells.map(cell))));
}

// A click is lost if its element is replaced between the press and the release.
let isPressed = false;
addEventListener("pointerdown", () => (isPressed = true));
for (const name of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(name, () => (isPressed = false));
}

function holdsSelection(holder) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(holder, true);
}

// Replace an element's children at once, if they differ. Keep the keyboard's focus.
export function replace(name, ...children) {
  const holder = byId(name), fresh = holder.cloneNode();
  fresh.append(...children);
  if (fresh.isEqualNode(holder)) return;
  const focused = holder.contains(document.activeElement) && document.activeElement.value;
  holder.replaceChildren(...fresh.childNodes);
  [...holder.querySelectorAll("button")].find((each) => each.value === focused)?.focus();
}

// The same, except while the reader selects its text to copy it. Then it says that it is paused.
export function put(name, ...children) {
  const holder = byId(name), isPaused = holdsSelection(holder);
  holder.classList.toggle("paused", isPaused);
  if (!isPaused && !isPressed) replace(name, ...children);
}
