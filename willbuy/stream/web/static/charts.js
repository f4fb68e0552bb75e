// Line charts, drawn by uPlot. The legend gives the values under the pointer.

import { byId } from "./elements.js";

const HEIGHT = 170;
const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// `lines` are up to two { label, value }, where `value` words a number. `tick` words the axis.
// The result draws times (in ms) with a list of values for each line, and [time, label] marks.
export function lineChart(name, { lines, tick, time, least }) {
  const holder = byId(name), grid = { stroke: colour("line"), width: 1 };
  const axis = { stroke: colour("quiet"), grid, ticks: grid, font: "11px system-ui" };
  let marks = [];
  const options = {
    width: 300,
    height: HEIGHT,
    ms: 1,
    tzDate: (ms) => uPlot.tzDate(new Date(ms), "Etc/UTC"),
    padding: [14, 28, 0, 0],
    cursor: { y: false, drag: { x: false } },
    scales: { y: { range: (_, low, high) => [Math.min(low, 0), Math.max(high * 1.05, least)] } },
    axes: [
      { ...axis, size: 28, space: 76, values: timeTicks },
      { ...axis, size: 46, values: (_, levels) => levels.map((level) => tick(level)) },
    ],
    series: [
      { label: "UTC", value: inLegend(time) },
      ...lines.map(({ label, value }, at) => ({
        label,
        value: inLegend(value),
        stroke: colour(at ? "second" : "first"),
        width: 2,
        points: { show: (plot) => plot.data[0].length < 3 },
      })),
    ],
    hooks: { draw: [(plot) => drawMarks(plot, marks)] },
  };
  const plot = new uPlot(options, [[], ...lines.map(() => [])], holder);
  new ResizeObserver(() => {
    if (holder.clientWidth) plot.setSize({ width: holder.clientWidth, height: HEIGHT });
  }).observe(holder);

  return (times, values, newMarks = []) => {
    holder.hidden = !times.length;
    marks = newMarks;
    plot.setData([times, ...values]);
  };
}

// The date at midnight, else the time of day.
function timeTicks(plot, times, axis, space, step) {
  return times.map((time) => {
    const text = new Date(time).toISOString();
    return time % 864e5 ? text.slice(11, step < 6e4 ? 19 : 16) : text.slice(0, 10);
  });
}

// With no pointer on the chart, the legend gives the latest values.
function inLegend(words) {
  return (plot, pointed, series) => {
    const value = pointed ?? plot.data[series]?.at(-1);
    return value == null ? "–" : words(value);
  };
}

function drawMarks(plot, marks) {
  const { ctx, bbox } = plot, ratio = devicePixelRatio;
  ctx.save();
  ctx.strokeStyle = ctx.fillStyle = colour("quiet")();
  ctx.setLineDash([3 * ratio, 3 * ratio]);
  Object.assign(ctx, { lineWidth: ratio, textAlign: "center", textBaseline: "bottom" });
  let labelled = Infinity;
  for (const [time, label] of marks.toReversed()) {
    const x = plot.valToPos(time, "x", true);
    ctx.stroke(new Path2D(`M ${x} ${bbox.top} v ${bbox.height}`));
    if (labelled - x > 28 * ratio) ctx.fillText(label, (labelled = x), bbox.top);
  }
  ctx.restore();
}
