// Signs in, opens the map, and switches between the views.

import { hasKey, removeKey, sendRequest, setKey, takeKeyFromUrl } from "./api.js";
import * as cityView from "./city_view.js";
import { addListener, getElement } from "./dom.js";
import { formatCount } from "./format.js";
import * as importView from "./import_view.js";
import { clearMap, initializeMap, showBasePlaces } from "./map.js";
import * as modelsView from "./models_view.js";
import * as userView from "./user_view.js";

const VIEWS = { user: userView, city: cityView, models: modelsView, import: importView };
const MAX_PLACES = 30_000;
const KEY_CHECK_INTERVAL_MS = 5000;

let isInitialized = false;

function openView(name) {
  for (const viewName of Object.keys(VIEWS)) {
    getElement(`${viewName}-view`).hidden = viewName !== name;
    Object.assign(getElement(`tab-${viewName}`), {
      ariaSelected: String(viewName === name),
      tabIndex: viewName === name ? 0 : -1,
    });
  }
  clearMap();
  VIEWS[name].showView();
}

function initializeTabs() {
  const names = Object.keys(VIEWS);
  for (const [index, name] of names.entries()) {
    addListener(`tab-${name}`, "click", () => openView(name));
    addListener(`tab-${name}`, "keydown", ({ key }) => {
      const offset = { ArrowRight: 1, ArrowLeft: -1 }[key];
      if (offset) getElement(`tab-${names.at((index + offset) % names.length)}`).focus();
    });
  }
}

async function refreshSummary() {
  const [info, places] = await Promise.all([
    sendRequest("info"),
    sendRequest("places", { query: { limit: MAX_PLACES } }),
  ]);
  getElement("summary").textContent = [
    formatCount(info.users, "user"),
    formatCount(info.visits, "visit"),
    formatCount(info.places, "place"),
  ].join(" · ");
  await initializeMap(info);
  showBasePlaces(places);
  return info;
}

function showSignInDialog(errorMessage = "") {
  Object.assign(getElement("sign-in-error"), { textContent: errorMessage, hidden: !errorMessage });
  if (!getElement("sign-in").open) getElement("sign-in").showModal();
}

async function signIn() {
  try {
    const info = await refreshSummary();
    if (!isInitialized) {
      for (const view of Object.values(VIEWS)) view.initializeView({ openView, refreshSummary });
      initializeTabs();
    }
    isInitialized = true;
    getElement("sign-in").close();
    openView(info.users || info.fixes ? "user" : "import");
  } catch (error) {
    if (error.status !== 401) showSignInDialog(error.message);
  }
}

/** Reloads the page, which discards the panel, the map, running requests and every module's state. */
function resetPage() {
  document.body.hidden = true;
  location.replace(location.pathname);
}

/** `sendRequest` reports a 401 as `key-rejected`. Other failures are shown on the user's next request. */
function checkKey() {
  if (hasKey() && !document.hidden) sendRequest("key").catch(() => {});
}

addEventListener("key-rejected", () => {
  removeKey();
  sessionStorage.setItem("key-rejected", "true");
  resetPage();
});
addEventListener("hashchange", () => takeKeyFromUrl() && resetPage());
addEventListener("visibilitychange", checkKey);
// A page from the back-forward cache may contain the data of a key that has since been removed.
addEventListener("pageshow", ({ persisted }) => persisted && resetPage());
setInterval(checkKey, KEY_CHECK_INTERVAL_MS);
addListener("sign-in", "cancel", (event) => event.preventDefault());
addListener("sign-in", "submit", (event) => {
  event.preventDefault();
  setKey(getElement("key-input").value);
  getElement("key-input").value = "";
  signIn();
});

const wasKeyRejected = sessionStorage.getItem("key-rejected");
sessionStorage.removeItem("key-rejected");
takeKeyFromUrl();
hasKey() ? signIn() : showSignInDialog(wasKeyRejected ? "That key is not valid, or has been revoked." : "");
