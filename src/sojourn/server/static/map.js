// The map: a base layer of the workspace's places, and the layers and markers that the views update.

import {
  LngLatBounds,
  Map as MapLibreMap,
  Marker,
  NavigationControl,
  Popup,
  ScaleControl,
} from "./vendor/maplibre/maplibre-gl.mjs";
import { createBadge, createElement, createEmptyMessage, getElement } from "./dom.js";
import { getPlaceLabel } from "./format.js";

export const HEAT_COLOURS = ["#f4f1de", "#b9dcc4", "#5cb3a8", "#22788c", "#173b6c"];
const MAX_PLACE_LABELS = 28;

const LAYERS = {
  areas: {
    type: "fill",
    paint: {
      "fill-opacity": 0.82,
      "fill-outline-color": "#fff",
      "fill-color": [
        "interpolate",
        ["linear"],
        ["get", "heat"],
        -1,
        "#ddd",
        ...HEAT_COLOURS.flatMap((colour, index) => [index / 4, colour]),
      ],
    },
  },
  places: {
    type: "circle",
    paint: {
      "circle-color": "#8a9a96",
      "circle-opacity": 0.6,
      "circle-radius": ["interpolate", ["linear"], ["zoom"], 9, 1.2, 13, 2.5, 16, 4.5],
    },
  },
  visited: {
    type: "circle",
    paint: {
      "circle-color": "#1d5fa8",
      "circle-opacity": 0.35,
      "circle-radius": ["min", ["+", 2, ["sqrt", ["get", "visits"]]], 12],
    },
  },
  selectedArea: { type: "line", paint: { "line-color": "#1c2a2b", "line-width": 2.5 } },
  arrows: {
    type: "line",
    layout: { "line-cap": "round", "line-join": "round" },
    paint: { "line-color": "#c2410c", "line-width": 2.2 },
  },
  visitPath: {
    type: "line",
    paint: { "line-color": "#1d5fa8", "line-width": 1.5, "line-dasharray": [2, 2] },
  },
  track: {
    type: "line",
    layout: { "line-join": "round" },
    paint: { "line-color": "#1d5fa8", "line-width": 2.5, "line-opacity": 0.75 },
  },
  stays: {
    type: "circle",
    paint: { "circle-color": "#1d5fa8", "circle-opacity": 0.16, "circle-radius": ["get", "radius"] },
  },
};
// Pixel offsets, so that markers of different types at one place do not overlap.
const MARKER_OFFSETS = { next: [0, 0], pin: [-17, -15], visit: [-17, 15] };

export const createFeature = (type, coordinates, properties = {}) => ({
  type: "Feature",
  geometry: { type, coordinates },
  properties,
});
export const toLngLat = ({ lon, lat }) => [lon, lat];
export const hasPosition = (place) => place.lat !== null;

let map = null; // Remains null without WebGL. The panel works without a map.
let basePlaces = [];
const markersByType = {};

export async function initializeMap({ tiles, attribution }) {
  if (map) return;
  const sources = Object.fromEntries(
    Object.keys(LAYERS).map((id) => [
      id,
      { type: "geojson", data: { type: "FeatureCollection", features: [] } },
    ]),
  );
  const layers = Object.entries(LAYERS).map(([id, layer]) => ({ id, source: id, ...layer }));
  if (tiles) {
    sources.tiles = {
      type: "raster",
      tiles: [tiles],
      tileSize: 256,
      attribution: createElement("p", {}, attribution ?? "").innerHTML,
    };
    layers.unshift({ id: "tiles", source: "tiles", type: "raster", paint: { "raster-saturation": -0.6 } });
  }
  try {
    const newMap = new MapLibreMap({
      container: "map",
      style: { version: 8, sources, layers },
      attributionControl: Boolean(tiles) && {},
      dragRotate: false,
    });
    await newMap.once("style.load");
    map = newMap;
  } catch {
    getElement("map").replaceChildren(
      createEmptyMessage(
        "This browser cannot draw the map, because WebGL is unavailable. The panel still works.",
      ),
    );
    return;
  }
  map.addControl(new NavigationControl({ showCompass: false })).addControl(new ScaleControl());
  map.on("moveend", () => !tiles && labelBasePlaces());
  const popup = new Popup({ closeButton: false, closeOnClick: false, offset: 8 });
  map.on("mousemove", ["places", "visited"], ({ features: [place] }) =>
    popup.setLngLat(place.geometry.coordinates).setText(getPlaceLabel(place.properties)).addTo(map),
  );
  map.on("mouseleave", ["places", "visited"], () => popup.remove());
}

export function setLayerFeatures(layer, features) {
  map?.getSource(layer).setData({ type: "FeatureCollection", features });
}

export function showBasePlaces(places) {
  basePlaces = places.filter(hasPosition);
  setLayerFeatures(
    "places",
    basePlaces.map((place) => createFeature("Point", toLngLat(place), place)),
  );
  // Trim 3% at each end, so that outliers do not determine the zoom level.
  const getTrimmedCoordinates = (name) =>
    basePlaces
      .map((place) => place[name])
      .sort((a, b) => a - b)
      .slice(basePlaces.length * 0.03, basePlaces.length * 0.97 + 1);
  const [lats, lons] = [getTrimmedCoordinates("lat"), getTrimmedCoordinates("lon")];
  if (basePlaces.length)
    fitToPlaces([
      { lat: lats[0], lon: lons[0] },
      { lat: lats.at(-1), lon: lons.at(-1) },
    ]);
}

/** Labels the most visited places in view, for orientation on a map without tiles. */
function labelBasePlaces() {
  const occupiedPoints = ["next", "pin", "visit"]
    .flatMap((markerType) => markersByType[markerType] ?? [])
    .map((marker) => map.project(marker.getLngLat()));
  const [bounds, labelMarkers] = [map.getBounds(), []];
  for (const place of basePlaces) {
    if (labelMarkers.length === MAX_PLACE_LABELS) break;
    if (!(place.name ?? place.category) || !bounds.contains(toLngLat(place))) continue;
    const point = map.project(toLngLat(place));
    if (occupiedPoints.some((other) => Math.abs(other.x - point.x) < 170 && Math.abs(other.y - point.y) < 56))
      continue;
    occupiedPoints.push(point);
    labelMarkers.push(
      new Marker({
        element: createElement("div", { className: "place-name", ariaHidden: "true" }, getPlaceLabel(place)),
        anchor: "left",
        offset: [6, 0],
      }).setLngLat(toLngLat(place)),
    );
  }
  setMarkers("names", labelMarkers);
}

/** Shows markers numbered as in the panel. The first `maxLabelCount` get labels, unless these would overlap. */
export function showMarkers(markerType, places, maxLabelCount = 0) {
  if (!map) return;
  const [markedPlaceIds, labelledPoints, markers] = [new Set(), [], []];
  for (const [index, place] of places.entries()) {
    if (!hasPosition(place) || markedPlaceIds.has(place.place)) continue;
    markedPlaceIds.add(place.place);
    const point = map.project(toLngLat(place));
    const hasLabel =
      index < maxLabelCount &&
      labelledPoints.every((other) => Math.abs(other.x - point.x) > 150 || Math.abs(other.y - point.y) > 22);
    if (hasLabel) labelledPoints.push(point);
    const name = hasLabel && createElement("span", { className: "name" }, getPlaceLabel(place));
    const markerElement = createElement(
      "div",
      { className: `marker ${markerType}`, title: getPlaceLabel(place), ariaHidden: "true" },
      createBadge(markerType, index + 1),
      name,
    );
    markers.unshift(
      new Marker({ element: markerElement, offset: MARKER_OFFSETS[markerType] }).setLngLat(toLngLat(place)),
    );
  }
  setMarkers(markerType, markers);
  if (!map.getSource("tiles")) labelBasePlaces();
}

function setMarkers(markerType, markers) {
  for (const marker of markersByType[markerType] ?? []) marker.remove();
  markersByType[markerType] = markers.map((marker) => marker.addTo(map));
}

export function clearMap() {
  for (const layer of Object.keys(LAYERS)) if (layer !== "places") setLayerFeatures(layer, []);
  for (const markerType of Object.keys(MARKER_OFFSETS)) showMarkers(markerType, []);
}

export function fitToPlaces(places) {
  const locatedPlaces = places.filter(hasPosition);
  if (!map || !locatedPlaces.length) return;
  const bounds = locatedPlaces.reduce(
    (partialBounds, place) => partialBounds.extend(toLngLat(place)),
    new LngLatBounds(),
  );
  const { clientWidth, clientHeight } = map.getContainer();
  map.fitBounds(bounds, { padding: Math.min(clientWidth, clientHeight) / 7, maxZoom: 15, animate: false });
}

/** Zooms out just far enough to include `place`. */
export function extendViewToPlace(place) {
  if (!map || !place || !hasPosition(place) || map.getBounds().contains(toLngLat(place))) return;
  map.fitBounds(map.getBounds().extend(toLngLat(place)), { padding: 40, animate: false });
}

export const panToPlace = (place) =>
  hasPosition(place) && map?.easeTo({ center: toLngLat(place), zoom: Math.max(map.getZoom(), 14) });
export const addLayerClickListener = (layer, listener) =>
  map?.on("click", layer, ({ features }) => listener(features[0].properties));
