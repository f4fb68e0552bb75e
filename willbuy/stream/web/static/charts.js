// Elements and line charts. Strings only ever become text nodes, so an id cannot become markup.

const LEFT = 40, TOP = 14;

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Round values that enclose zero and `values`. A slight dip under zero gets no step of its own.
function ticks(values, least, steps) {
  const low = Math.min(0, ...values), high = Math.max(least, ...values);
  const rough = (high - low) / steps, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((each) => each * power >= rough);
  const first = Math.floor(low / step + 0.1), last = Math.ceil(high / step);
  return Array.from({ length: last - first + 1 }, (_, at) => (first + at) * step);
}

// `lines` maps up to two names to a value for each of `times`. `marks` are [time, label] pairs.
export function chart(width, options) {
  const { times, lines, least, value, time, marks = [], height = 172, steps = 5 } = options;
  const levels = ticks(Object.values(lines).flat(), least, steps), floor = height - (time ? 22 : 6);
  const x = (at) => LEFT + ((width - LEFT) * (at - times[0])) / (times.at(-1) - times[0] || 1);
  const y = (at) => floor - ((floor - TOP) * (at - levels[0])) / (levels.at(-1) - levels[0]);
  const label = (text, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, text);
  const svg = shape("svg", { height, role: "img", "aria-label": Object.keys(lines).join(" and ") });
  const legend = element("div", "legend");

  for (const level of levels) {
    svg.append(
      shape("line", { class: "grid", x1: LEFT, x2: width, y1: y(level), y2: y(level) }),
      label(value(level), LEFT - 6, y(level) + 4, "end"),
    );
  }
  if (time) {
    svg.append(
      label(time(times[0]), LEFT, height - 2, "start"),
      label(time(times.at(-1)), width, height - 2, "end"),
    );
  }
  let labelled = Infinity;
  for (const [at, name] of marks.toReversed()) {
    svg.append(shape("line", { class: "swap", x1: x(at), x2: x(at), y1: TOP - 2, y2: floor }));
    if (labelled - x(at) > 28) svg.append(label(name, (labelled = x(at)), TOP - 5, "middle"));
  }
  Object.entries(lines).forEach(([name, values], index) => {
    const colour = index ? "second" : "first";
    const points = values.map((each, at) => `${x(times[at])},${y(each)}`);
    // The first point twice, so that a lone one shows as a dot.
    svg.append(shape("polyline", { class: colour, points: [points[0], ...points].join(" ") }));
    legend.append(element("span", colour, `● ${name}`));
  });
  if (marks.length) legend.append(element("span", "quiet", "┆ model swap"));
  return element("div", "", legend, svg);
}
