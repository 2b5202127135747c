// DOM helpers for the panel. Strings are always inserted as text, never as HTML.

export const getElement = (id) => document.getElementById(id);

/** Unlike a handler property such as `onkeydown`, a listener cannot cancel its event by returning false. */
export const addListener = (id, type, listener) => getElement(id).addEventListener(type, listener);

export function createElement(tag, { onClick, ...properties } = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  if (onClick) node.addEventListener("click", onClick);
  node.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

export const createEmptyMessage = (text) => createElement("p", { className: "empty" }, text);
export const createMutedText = (text) => createElement("span", { className: "muted" }, text);
export const createValueText = (text) => createElement("span", { className: "value" }, text);
export const createBadge = (markerType, text) =>
  createElement("span", { className: `badge ${markerType}` }, String(text));
export const createList = (items, emptyText) =>
  items.length ? createElement("ul", { className: "list" }, ...items) : createEmptyMessage(emptyText);
export const createButton = (text, onClick, ariaLabel = null) =>
  createElement("button", { onClick, ariaLabel }, text);

export function createListItem({ badge, title, details, onOpen, trailingElements = [] }) {
  const heading = createElement(onOpen ? "button" : "span", { className: "title", onClick: onOpen }, title);
  return createElement(
    "li",
    {},
    badge,
    createElement("div", { className: "text" }, heading, ...details.filter(Boolean).map(createMutedText)),
    ...trailingElements,
  );
}

export function createProgressBar({ label, done, total }) {
  return createElement(
    "label",
    {},
    `${label}…`,
    createElement("progress", total ? { max: total, value: done } : {}),
  );
}

const latestRequestIds = new WeakMap();

/**
 * Fills `container` with `render(await load(onProgress))`, or with the error.
 * The result is discarded if a later call for the same container has started.
 */
export async function renderAsync(container, load, render) {
  const requestId = Symbol();
  const isLatestRequest = () => latestRequestIds.get(container) === requestId;
  latestRequestIds.set(container, requestId);
  container.ariaBusy = "true";
  try {
    const result = await load(
      (progress) => isLatestRequest() && container.replaceChildren(createProgressBar(progress)),
    );
    if (isLatestRequest()) replaceKeepingFocus(container, [render(result)].flat());
  } catch (error) {
    const retryButton = createButton("Try again", () => renderAsync(container, load, render));
    const isUntrained = error.status === 409 && error.message.includes("trained yet");
    const errorElement = isUntrained
      ? createEmptyMessage("No model is trained for this yet. Press Train, under Models.")
      : error.status === 409
        ? createEmptyMessage(error.message)
        : createElement("p", { className: "error", role: "alert" }, error.message, retryButton);
    if (isLatestRequest()) container.replaceChildren(errorElement);
  }
  if (isLatestRequest()) container.ariaBusy = "false";
}

function replaceKeepingFocus(container, children) {
  const getControls = () => [...container.querySelectorAll("button, select")];
  const focusedIndex = getControls().indexOf(document.activeElement);
  container.replaceChildren(...children);
  if (focusedIndex >= 0) (getControls()[focusedIndex] ?? getControls().at(-1))?.focus();
}

let toastTimer;

export function showToast(text) {
  getElement("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (getElement("toast").textContent = ""), 5000);
}
