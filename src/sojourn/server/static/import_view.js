// The import view: uploads files that are selected, or dropped anywhere on the page.

import { sendRequest } from "./api.js";
import { addListener, createElement, createMutedText, getElement, renderAsync } from "./dom.js";

const OPTION_NAMES = ["user", "timezone", "date_order", "column", "encoding", "table"];
// Cleared after a successful import: with another file they would give wrong data and no error.
const SINGLE_USE_OPTIONS = ["encoding", "table"];

const getControl = (option) => getElement(`import-${option}`);

export function initializeView({ openView, refreshSummary }) {
  const importFiles = async (files) => {
    openView("import");
    const options = readOptions();
    for (const file of [...files]) await importFile(file, options, refreshSummary);
    getElement("file-input").value = "";
  };
  const createDragListener = (isDragging) => (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", isDragging && event.dataTransfer.types.includes("Files"));
  };
  addListener("file-input", "change", ({ target }) => importFiles(target.files));
  addEventListener("dragover", createDragListener(true));
  addEventListener("dragleave", createDragListener(false));
  addEventListener("drop", createDragListener(false));
  addEventListener(
    "drop",
    ({ dataTransfer }) => dataTransfer.files.length && importFiles(dataTransfer.files),
  );
}

export function showView() {}

const readOptions = () =>
  Object.fromEntries(OPTION_NAMES.map((name) => [name, getControl(name).value.trim()]));

/** Focuses the control of the option that `error.field` names, and adds its label to the message. */
function focusErrorControl(error) {
  const option = error.field === "columns" ? "column" : error.field; // Readers name the Python parameter.
  if (!OPTION_NAMES.includes(option)) return error;
  const control = getControl(option);
  control.focus();
  error.message += `\nSet “${control.labels[0].firstChild.textContent.trim()}” above, and try again.`;
  return error;
}

function importFile(file, initialOptions, refreshSummary) {
  const container = createElement("div");
  getElement("import-results").prepend(createElement("h2", {}, file.name), container);
  let attemptCount = 0;
  const uploadFile = (onProgress) => {
    // A retry reads the options again, so that the user can correct the one that caused the error.
    const query = { filename: file.name.slice(-60), ...(attemptCount++ ? readOptions() : initialOptions) };
    return sendRequest("imports", { query, body: file, onProgress }).catch((error) => {
      throw focusErrorControl(error);
    });
  };
  return renderAsync(container, uploadFile, ({ report }) => {
    for (const option of SINGLE_USE_OPTIONS) getControl(option).value = "";
    refreshSummary();
    return [
      createElement("pre", {}, report),
      createMutedText(
        "Trained models use this data immediately. If none is trained yet, press Train, under Models.",
      ),
    ];
  });
}
