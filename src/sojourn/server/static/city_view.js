// The city view: a map of past and forecast visit counts per area, and the associations between areas.

import { sendRequest } from "./api.js";
import { createChart } from "./chart.js";
import {
  addListener,
  createElement,
  createList,
  createListItem,
  createMutedText,
  createValueText,
  getElement,
  renderAsync,
} from "./dom.js";
import { formatCount, formatDate, formatDateTime, parseWallClock } from "./format.js";
import { addLayerClickListener, createFeature, fitToPlaces, HEAT_COLOURS, setLayerFeatures } from "./map.js";

const MAX_ARROWS = 12;

let areas = [];
let times = [];
let maxVisitCount = 1;

const isViewVisible = () => !getElement("city-view").hidden;
const getSeriesOptions = () => ({
  resolution: getElement("resolution").value,
  every: getElement("step-length").value,
});

export function initializeView() {
  addListener("resolution", "change", showView);
  addListener("step-length", "change", showView);
  addListener("step-slider", "input", showStep);
  addListener("area", "change", showStep);
  addLayerClickListener("areas", ({ node }) => selectArea(node));
}

export function showView() {
  getElement("forecast-details").hidden = true;
  for (const layer of ["areas", "selectedArea", "arrows"]) setLayerFeatures(layer, []);
  renderAsync(
    getElement("forecast-status"),
    (onProgress) => sendRequest("forecasts", { query: { ...getSeriesOptions(), horizon: 24 }, onProgress }),
    (forecast) => {
      areas = forecast.nodes
        .toSorted((a, b) => b.events - a.events)
        .map((area, index) => ({
          ...area,
          label: `Area ${index + 1}`,
          counts: [...area.past, ...area.value],
        }));
      times = [...forecast.past_times, ...forecast.times].map(parseWallClock);
      maxVisitCount = areas.reduce((maximum, area) => Math.max(maximum, ...area.counts), 1);
      const forecastTotals = forecast.times.map((_, step) =>
        areas.reduce((sum, area) => sum + area.value[step], 0),
      );
      Object.assign(getElement("step-slider"), {
        max: times.length - 1,
        value: forecast.past_times.length + forecastTotals.indexOf(Math.max(...forecastTotals)),
      });
      getElement("area").replaceChildren(
        ...areas.map((area) => new Option(`${area.label}: ${formatCount(area.events, "visit")}`, area.node)),
      );
      getElement("legend").replaceChildren(
        "0",
        createElement("i", { style: `background: linear-gradient(to right, ${HEAT_COLOURS})` }),
        String(Math.ceil(maxVisitCount)),
      );
      const notes = [`Forecast by ${Object.keys(forecast.models).join(" and ")}.`, ...forecast.notes];
      getElement("forecast-notes").replaceChildren(
        createElement(
          "details",
          {},
          createElement("summary", {}, "About these figures"),
          ...notes.map((note) => createElement("p", {}, createMutedText(note))),
        ),
      );
      getElement("forecast-details").hidden = false;
      if (isViewVisible())
        fitToPlaces(areas.slice(0, 60).flatMap((area) => area.outline.map(([lon, lat]) => ({ lon, lat }))));
      showStep();
      showAssociations();
      return [];
    },
  );
}

function selectArea(node) {
  getElement("area").value = node;
  showStep();
}

function showStep() {
  const step = Number(getElement("step-slider").value);
  const area = areas[getElement("area").selectedIndex];
  const horizonIndex = step - area.past.length;
  const timeLabel = (getSeriesOptions().every === "1d" ? formatDate : formatDateTime)(times[step]);
  getElement("step-label").value = getElement("step-slider").ariaValueText =
    horizonIndex < 0 ? timeLabel : `${timeLabel} (forecast)`;
  const observedLabel = area.past[step] === null ? "No data" : formatCount(area.past[step] ?? 0, "visit");
  const valueLabel =
    horizonIndex < 0
      ? observedLabel
      : `${area.value[horizonIndex].toFixed(1)} visits expected, likely ${area.low[horizonIndex].toFixed(1)} to ${area.high[horizonIndex].toFixed(1)}`;
  getElement("chart").replaceChildren(createChart(area, times, step), createValueText(valueLabel));
  if (!isViewVisible()) return;
  // A square-root scale keeps low counts distinguishable next to high ones.
  const computeHeat = (visitCount) => (visitCount === null ? -1 : Math.sqrt(visitCount / maxVisitCount));
  setLayerFeatures(
    "areas",
    areas.map(({ node, outline, counts }) =>
      createFeature("Polygon", [outline], { node, heat: computeHeat(counts[step]) }),
    ),
  );
  setLayerFeatures("selectedArea", [createFeature("LineString", area.outline)]);
}

function showAssociations() {
  renderAsync(
    getElement("associations"),
    (onProgress) => sendRequest("associations", { query: getSeriesOptions(), onProgress }),
    (associations) => {
      const areasByNode = new Map(areas.map((area) => [area.node, area]));
      const links = associations.links
        .map((link) => ({
          ...link,
          sourceArea: areasByNode.get(link.source),
          targetArea: areasByNode.get(link.target),
        }))
        .filter(({ sourceArea, targetArea }) => sourceArea && targetArea);
      const topLinks = links.toSorted((a, b) => a.q_value - b.q_value).slice(0, MAX_ARROWS);
      if (isViewVisible())
        setLayerFeatures(
          "arrows",
          topLinks.map(({ sourceArea, targetArea }) => createArrow(sourceArea, targetArea)),
        );
      return createList(
        topLinks.map(createLinkItem),
        "No significant association was found after removing daily seasonality.",
      );
    },
  );
}

function createLinkItem({ sourceArea, targetArea, lag, effect, holds }) {
  const description = `${Math.abs(effect).toFixed(2)} ${effect < 0 ? "fewer" : "more"} visits per visit, ${formatCount(lag, "step")} later`;
  return createListItem({
    title: `${sourceArea.label} → ${targetArea.label}`,
    details: [holds ? `${description}; confirmed on later data` : description],
    onOpen: () => selectArea(targetArea.node),
  });
}

/** Creates a curved arrow, so that the arrows of opposite directions do not overlap. */
function createArrow(sourceArea, targetArea) {
  const longitudeScale = Math.cos((sourceArea.lat * Math.PI) / 180);
  const [east, north] = [(targetArea.lon - sourceArea.lon) * longitudeScale, targetArea.lat - sourceArea.lat];
  const getPoint = (fraction, offset) => [
    sourceArea.lon + (east * fraction - north * offset) / longitudeScale,
    sourceArea.lat + north * fraction + east * offset,
  ];
  const shaft = Array.from({ length: 21 }, (_, step) =>
    getPoint(step / 20, (0.4 * step * (20 - step)) / 400),
  );
  const [vertexLon, vertexLat] = sourceArea.outline[0];
  const areaRadius = Math.hypot((vertexLon - sourceArea.lon) * longitudeScale, vertexLat - sourceArea.lat);
  const headSize = areaRadius / Math.hypot(east, north) / 3;
  return createFeature("MultiLineString", [
    shaft,
    [getPoint(1 - 0.7 * headSize, 0.8 * headSize), getPoint(1, 0), getPoint(1 - headSize, -0.1 * headSize)],
  ]);
}
