import { el, show, svg } from "./dom.js";

const height = 130, left = 56, top = 8, bottom = 20;
// The time axis starts short and grows to the longest span. A longer gap than maxGap breaks the line.
const shortestSpan = 30, longestSpan = 300, maxGap = 5;

// roundTop gives an axis whose top and middle are round numbers.
export function roundTop(highest) {
  const power = 10 ** Math.floor(Math.log10(highest));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= highest);
}

// Plot draws the values that it has been given since the page was opened.
export class Plot {
  samples = [];

  constructor(id, format, axisTop) {
    Object.assign(this, { id, format, axisTop });
  }

  // add takes a value for each line's name, or null where it is not known.
  add(values) {
    const now = Date.now() / 1000;
    this.samples = [...this.samples.filter((sample) => now - sample.at < longestSpan), { at: now, values }];
    const span = Math.max(shortestSpan, now - this.samples[0].at);
    const width = document.getElementById(this.id).clientWidth;
    const highest = this.axisTop(Math.max(0, ...this.samples.flatMap((sample) => Object.values(sample.values))));
    const x = (at) => width - 2 - ((now - at) / span) * (width - 2 - left);
    const y = (value) => top + (1 - value / highest) * (height - top - bottom);
    const names = Object.keys(values);

    const grid = [0, highest / 2, highest].flatMap((value) => [
      svg("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, this.format(value)),
    ]);
    const lines = names.map((name, i) => svg("path", { class: `series-${i % 6}`, d: this.path(name, x, y) }));
    const legend = names.map((name, i) =>
      el("span", {}, el("i", { class: `series-${i % 6}` }), name, el("b", {}, values[name] === null ? "–" : this.format(values[name]))));
    show(this.id,
      svg("svg", { width, height, "aria-hidden": true }, grid, lines,
        svg("text", { x: left, y: height - 4 }, `${Math.round(span)} s ago`),
        svg("text", { x: width, y: height - 4, "text-anchor": "end" }, "now")),
      el("p", { class: "legend" }, legend));
  }

  path(name, x, y) {
    const known = this.samples.filter((sample) => typeof sample.values[name] === "number");
    return known.map(({ at, values }, i) =>
      `${i > 0 && at - known[i - 1].at < maxGap ? "L" : "M"}${x(at).toFixed(1)} ${y(values[name]).toFixed(1)}`).join("");
  }
}
