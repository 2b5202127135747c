// The user view: one user's next places, timeline, next categories and pins.

import { buildUserPath, sendRequest } from "./api.js";
import {
  addListener,
  createBadge,
  createButton,
  createElement,
  createEmptyMessage,
  createList,
  createListItem,
  createValueText,
  getElement,
  renderAsync,
  showToast,
} from "./dom.js";
import {
  formatCount,
  formatDateTime,
  formatDuration,
  formatPercent,
  formatTime,
  getPlaceLabel,
  parseWallClock,
} from "./format.js";
import {
  createFeature,
  extendViewToPlace,
  fitToPlaces,
  hasPosition,
  panToPlace,
  setLayerFeatures,
  showMarkers,
  toLngLat,
} from "./map.js";

const STEP_MINUTES = 30;
const MAX_USER_MATCHES = 6;
const MAX_PLACES = 5000;

let user = null;
let timeline = null;
let lastVisitTime = null; // In wall-clock time. The time slider starts here.
let nextPlaces = [];

const isViewVisible = () => !getElement("user-view").hidden;

export function initializeView() {
  addListener("user-search", "input", () => searchUsers());
  addListener("user-search", "keydown", ({ key }) => key === "Enter" && searchUsers(true));
  addListener("time-slider", "input", showNextPlaces);
  addListener("time-slider", "change", async () => {
    await Promise.all([showNextPlaces(), showNextCategories()]);
    extendViewToPlace(nextPlaces[0]);
    showMarkers("next", nextPlaces, 3);
  });
  addListener("day", "change", ({ target }) => target.value && showDay(target.value));
  addListener("previous-day", "click", () => showDay(timeline.days.findLast((day) => day < timeline.day)));
  addListener("next-day", "click", () => showDay(timeline.days.find((day) => day > timeline.day)));
}

export function showView() {
  searchUsers(user === null);
  if (user !== null) selectUser(user, timeline?.day);
}

function searchUsers(selectFirst = false) {
  const search = getElement("user-search").value.trim();
  renderAsync(
    getElement("user-matches"),
    () => sendRequest("users", { query: { search, limit: MAX_USER_MATCHES } }),
    (matches) => {
      if (!matches.length)
        return createEmptyMessage(
          search
            ? `No user id contains “${search}”.`
            : "There are no users yet. Drop a file of check-ins or GPS fixes on this page.",
        );
      if (selectFirst) selectUser(matches[0].user);
      const chips = matches.map((match) =>
        createElement(
          "button",
          {
            value: match.user,
            title: formatCount(match.visits, "visit"),
            ariaPressed: String(match.user === user),
            onClick: () => selectUser(match.user),
          },
          match.user,
        ),
      );
      return createElement("div", { className: "chips" }, ...chips);
    },
  );
}

async function selectUser(selectedUser, day) {
  if (selectedUser !== user)
    [timeline, lastVisitTime, nextPlaces, getElement("time-slider").value] = [null, null, [], 0];
  user = selectedUser;
  getElement("user-details").hidden = false;
  for (const chip of getElement("user-matches").querySelectorAll("button"))
    chip.ariaPressed = String(chip.value === user);
  await showDay(day);
  await showRecommendations();
  if (isViewVisible()) fitToPlaces([...(timeline?.visits ?? []), ...nextPlaces.slice(0, 3)]);
  if (isViewVisible()) showMarkers("next", nextPlaces, 3);
}

const showRecommendations = () =>
  Promise.all([showNextPlaces(), showNextCategories(), showPins(), showVisitedPlaces()]);

/** Shows the visited places. A single user's export has no public places, so the map has only these. */
function showVisitedPlaces() {
  return renderAsync(
    getElement("visited-places"),
    () => sendRequest(buildUserPath(user, "places"), { query: { limit: MAX_PLACES } }),
    (places) => {
      const points = places
        .filter(hasPosition)
        .map((place) => createFeature("Point", toLngLat(place), place));
      if (isViewVisible()) setLayerFeatures("visited", points);
      const items = places.slice(0, 5).map((place) =>
        createListItem({
          title: getPlaceLabel(place),
          details: [formatCount(place.visits, "visit")],
          onOpen: () => panToPlace(place),
        }),
      );
      return createList(items, "No visited places yet.");
    },
  );
}

function getSelectedTime() {
  const stepCount = Number(getElement("time-slider").value);
  if (!stepCount || !lastVisitTime) return null;
  const stepMs = STEP_MINUTES * 60_000;
  return new Date((Math.floor(lastVisitTime / stepMs) + stepCount) * stepMs);
}

const buildTimeQuery = () => ({ at: getSelectedTime()?.toISOString().slice(0, 19) });

function showNextPlaces() {
  const label = getSelectedTime() ? formatDateTime(getSelectedTime()) : "an unknown time";
  getElement("time-label").value = getElement("time-slider").ariaValueText = label;
  getElement("time-slider").disabled = !lastVisitTime;
  return renderAsync(
    getElement("next-places"),
    () => sendRequest(buildUserPath(user, "next-places"), { query: { k: 5, ...buildTimeQuery() } }),
    (response) => {
      nextPlaces = response.places;
      if (response.time_source === "clock")
        getElement("time-label").value = getElement("time-slider").ariaValueText = "now";
      getElement("next-model").textContent = `${response.model}, version ${response.version}`;
      if (isViewVisible()) showMarkers("next", nextPlaces, 3);
      return createList(
        nextPlaces.map((place, index) => createPlaceItem("next", place, index)),
        "No place can be recommended yet.",
      );
    },
  );
}

function createPlaceItem(markerType, place, index, ...trailingElements) {
  const onOpen = () => panToPlace(place);
  return createListItem({
    badge: createBadge(markerType, index + 1),
    title: getPlaceLabel(place),
    details: [place.reason],
    onOpen,
    trailingElements: [createValueText(formatPercent(place.probability)), ...trailingElements],
  });
}

function showDay(day) {
  return renderAsync(
    getElement("visits"),
    () => sendRequest(buildUserPath(user, "timeline"), { query: { day } }),
    (response) => {
      timeline = response;
      const { days, visits, stays, track } = response;
      if (!lastVisitTime && response.day)
        lastVisitTime = parseWallClock(visits.at(-1)?.local_time ?? response.day);
      Object.assign(getElement("day"), {
        value: response.day ?? "",
        min: days[0] ?? "",
        max: days.at(-1) ?? "",
      });
      getElement("previous-day").disabled = !(days[0] < response.day);
      getElement("next-day").disabled = !(days.at(-1) > response.day);
      if (isViewVisible()) {
        setLayerFeatures("track", [createFeature("LineString", track.map(toLngLat))]);
        setLayerFeatures(
          "visitPath",
          track.length ? [] : [createFeature("LineString", visits.filter(hasPosition).map(toLngLat))],
        );
        setLayerFeatures(
          "stays",
          stays.map((stay) =>
            createFeature("Point", toLngLat(stay), {
              radius: 12 + Math.min(Math.sqrt((new Date(stay.end) - new Date(stay.start)) / 60_000), 24),
            }),
          ),
        );
        fitToPlaces([...visits, ...track]);
        showMarkers("visit", visits);
      }
      return createList(visits.map(createVisitItem), "No visit on this day.");
    },
  );
}

function createVisitItem(visit, index) {
  const details = [
    formatTime(parseWallClock(visit.local_time)),
    visit.duration && formatDuration(visit.duration),
    visit.kind === "view" && "viewed",
    visit.name && visit.name !== visit.category && visit.category,
    visit.source === "corrected" && "corrected",
  ];
  const trailingElements = visit.visit ? [createCorrectionMenu(visit)] : [];
  return createListItem({
    badge: createBadge("visit", index + 1),
    title: getPlaceLabel(visit),
    details: [details.filter(Boolean).join(" · ")],
    onOpen: () => panToPlace(visit),
    trailingElements,
  });
}

/** Creates a menu of the public places near `visit`, which are fetched when the menu is first used. */
function createCorrectionMenu(visit) {
  const choices = [
    { label: "Correct…" },
    { label: "No listed place", change: { place: null } },
    { label: "Delete this visit", change: { deleted: true } },
  ];
  const menu = createElement(
    "select",
    { ariaLabel: `Correct the visit to ${getPlaceLabel(visit)}` },
    ...choices.map(({ label }) => new Option(label)),
  );
  const listenerController = new AbortController();
  const addPlaces = async () => {
    listenerController.abort();
    for (const place of await fetchNearbyPlaces(visit)) {
      choices.push({ change: { place: place.place } });
      menu.add(new Option(`${getPlaceLabel(place)}, ${Math.round(place.distanceM)} m away`));
    }
  };
  const saveButton = createButton("Save", () =>
    submitChange(
      "corrections",
      { visit: visit.visit, ...choices[menu.selectedIndex].change },
      "The visit is corrected.",
      () => showDay(timeline.day),
    ),
  );
  saveButton.hidden = true;
  for (const type of ["focus", "pointerenter"])
    menu.addEventListener(type, addPlaces, { signal: listenerController.signal });
  menu.addEventListener("change", () => (saveButton.hidden = !menu.selectedIndex));
  return createElement("div", { className: "control-group" }, menu, saveButton);
}

async function fetchNearbyPlaces(visit) {
  const [radiusDegrees, metresPerDegree, longitudeScale] = [
    0.004,
    111_195,
    Math.cos((visit.lat * Math.PI) / 180),
  ];
  const bbox = [
    visit.lon - radiusDegrees / longitudeScale,
    visit.lat - radiusDegrees,
    visit.lon + radiusDegrees / longitudeScale,
    visit.lat + radiusDegrees,
  ].join();
  const places = await sendRequest("places", { query: { bbox } }).catch(() => []);
  const placesWithDistance = places.map((place) => ({
    ...place,
    distanceM: metresPerDegree * Math.hypot(place.lat - visit.lat, (place.lon - visit.lon) * longitudeScale),
  }));
  return placesWithDistance
    .filter((place) => place.place !== visit.place)
    .sort((a, b) => a.distanceM - b.distanceM)
    .slice(0, 8);
}

function showNextCategories() {
  const query = { skip_home_and_work: true, places: 2, ...buildTimeQuery() };
  return renderAsync(
    getElement("next-categories"),
    () => sendRequest(buildUserPath(user, "next-services"), { query }),
    ({ services }) =>
      createList(
        services.map(createCategoryItem),
        "No category can be recommended yet. This requires public places with categories.",
      ),
  );
}

function createCategoryItem({ category, probability, reason, places }) {
  const createFeedbackButton = (accepted, label, verb) =>
    createButton(
      label,
      () =>
        submitChange(
          "feedback",
          { category, accepted },
          `${category}: ${accepted ? "accepted" : "dismissed"}.`,
        ),
      `${verb} ${category}`,
    );
  const nearbyPlacesText = places
    .map((place) =>
      [place.name, place.distance_m !== null && `${(place.distance_m / 1000).toFixed(1)} km away`]
        .filter(Boolean)
        .join(", "),
    )
    .filter(Boolean)
    .join(" · ");
  return createListItem({
    title: category,
    details: [reason, nearbyPlacesText],
    onOpen: () => panToPlace(places[0]),
    trailingElements: [
      createValueText(formatPercent(probability)),
      createFeedbackButton(true, "✓", "Accept"),
      createFeedbackButton(false, "✕", "Dismiss"),
    ],
  });
}

function showPins() {
  return renderAsync(
    getElement("pins"),
    () => sendRequest(buildUserPath(user, "pins"), { query: { limit: 8 } }),
    ({ pins }) => {
      if (isViewVisible()) showMarkers("pin", pins);
      const createHideButton = (pin) =>
        createButton(
          "Hide",
          () =>
            submitChange("hidden-pins", { place: pin.place }, `${getPlaceLabel(pin)} is hidden permanently.`),
          `Hide ${getPlaceLabel(pin)}`,
        );
      return createList(
        pins.map((pin, index) => createPlaceItem("pin", pin, index, createHideButton(pin))),
        "No place is visited regularly enough to be pinned yet.",
      );
    },
  );
}

async function submitChange(path, body, successMessage, onSuccess) {
  try {
    await sendRequest(path, { body: { user, ...body } });
    await Promise.all([onSuccess?.(), showRecommendations()]);
    showToast(successMessage);
  } catch (error) {
    showToast(error.message);
  }
}
