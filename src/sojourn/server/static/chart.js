// An SVG line chart of one area's past visit counts, its forecast and the forecast interval.

import { formatDate } from "./format.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [380, 170, 30, 376, 18, 148];

function createSvgElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** `times` has the past steps and then the forecast steps. A vertical line marks `selectedStep`. */
export function createChart({ past, value, low, high }, times, selectedStep) {
  const maxCount = Math.ceil(Math.max(1, ...past, ...high));
  const toX = (index) => LEFT + ((RIGHT - LEFT) * index) / (times.length - 1);
  const toY = (visitCount) => BOTTOM - ((BOTTOM - TOP) * visitCount) / maxCount;
  const buildPoints = (values, startIndex) =>
    values.map((visitCount, index) =>
      visitCount === null ? null : `${toX(startIndex + index)},${toY(visitCount)}`,
    );
  // A gap in the data breaks the line.
  const buildPath = (values, startIndex) =>
    buildPoints(values, startIndex)
      .map((point, index, points) => (point ? (points[index - 1] ? "L" : "M") + point : ""))
      .join("");
  const forecastStart = past.length;
  const lineStyle = { fill: "none", stroke: "#0f6b63", "stroke-width": 1.8, "stroke-linejoin": "round" };
  const createLabel = (left, top, anchor, label) =>
    createSvgElement("text", { x: left, y: top, "text-anchor": anchor }, String(label));
  return createSvgElement(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      role: "img",
      "aria-label": "Visits over time, with the forecast and its 90% interval",
    },
    createSvgElement("rect", {
      x: toX(forecastStart - 0.5),
      y: 0,
      width: RIGHT - toX(forecastStart - 0.5),
      height: BOTTOM,
      fill: "#f3f5f2",
    }),
    ...[0, maxCount].flatMap((tickValue) => [
      createSvgElement("path", { d: `M${LEFT},${toY(tickValue)}H${RIGHT}`, stroke: "#dfe4e1" }),
      createLabel(LEFT - 5, toY(tickValue) + 4, "end", tickValue),
    ]),
    createSvgElement("polygon", {
      points: [...buildPoints(high, forecastStart), ...buildPoints(low, forecastStart).reverse()].join(" "),
      fill: "#5cb3a8",
      opacity: 0.35,
    }),
    createSvgElement("path", { d: buildPath(past, 0), ...lineStyle }),
    createSvgElement("path", { d: buildPath(value, forecastStart), ...lineStyle, "stroke-dasharray": "4 3" }),
    createSvgElement("path", { d: `M${toX(selectedStep)},${TOP}V${BOTTOM}`, stroke: "#1c2a2b" }),
    createLabel(RIGHT - 4, 12, "end", "Forecast, 90%"),
    createLabel(LEFT, HEIGHT - 6, "start", formatDate(times[0])),
    createLabel(RIGHT, HEIGHT - 6, "end", formatDate(times.at(-1))),
  );
}
