// The models view: active models, training and evaluation.

import { sendRequest } from "./api.js";
import {
  addListener,
  createButton,
  createElement,
  createEmptyMessage,
  createList,
  createListItem,
  createMutedText,
  getElement,
  renderAsync,
} from "./dom.js";
import { formatCount } from "./format.js";

const TASK_LABELS = { next: "Next places", services: "Next categories", pins: "Pins" };

// Per task, converts an evaluation to a caption, column titles, and one row of values per model.
const TABLE_BUILDERS = {
  next({ metrics }) {
    const overallMetrics = metrics.filter((metricRow) => metricRow.targets === "all");
    const getValues = (model, mode) =>
      ["hit@1", "hit@10", "mrr"].map(
        (metric) =>
          overallMetrics.find(
            (metricRow) =>
              metricRow.model === model && metricRow.mode === mode && metricRow.metric === metric,
          ).value,
      );
    const models = [...new Set(overallMetrics.map((metricRow) => metricRow.model))];
    const tableRows = [
      [`${models[0]}, time given`, ...getValues(models[0], "at")],
      ...models.map((model) => [model, ...getValues(model, "neither")]),
    ];
    return [
      `On ${formatCount(overallMetrics[0].count, "held-out visit")}: how often the visited place ranked first or in the top 10, and its mean reciprocal rank.`,
      ["Hit@1", "Hit@10", "MRR"],
      tableRows,
    ];
  },
  services({ metrics }) {
    const tableRows = [...Map.groupBy(metrics, (metricRow) => metricRow.model)].map(
      ([model, modelMetrics]) => [
        model,
        ...[1, 3, 5].map((n) => modelMetrics.find((metricRow) => metricRow.n === n).recall),
      ],
    );
    return [
      "On held-out visits: how often the visited category ranked in the top 1, 3 or 5.",
      ["Top 1", "Top 3", "Top 5"],
      tableRows,
    ];
  },
  pins({ metrics, cut_off: cutoffDate }) {
    const tableRows = metrics
      .filter((metricRow) => metricRow.group === "all")
      .map((metricRow) => [
        metricRow.model,
        metricRow.average_precision,
        metricRow.precision,
        metricRow.recall,
      ]);
    return [
      `Pins on ${cutoffDate}, compared with actual return visits. AP is average precision.`,
      ["AP", "Precision", "Recall"],
      tableRows,
    ];
  },
};

export function initializeView() {
  addListener("task", "change", showEvaluationPrompt);
  addListener("train-button", "click", trainModels);
  showEvaluationPrompt();
}

export function showView() {
  renderAsync(
    getElement("active-models"),
    () => sendRequest("info"),
    ({ models }) => {
      const activeModels = models.filter((model) => model.active);
      const items = activeModels.map((model) =>
        createListItem({
          title: `${TASK_LABELS[model.task]}: ${model.model}`,
          details: [`Version ${model.version}, from ${formatCount(model.visits, "visit")}`, model.note],
        }),
      );
      return createList(items, "No model is trained yet.");
    },
  );
}

async function trainModels() {
  getElement("train-button").disabled = true;
  await renderAsync(
    getElement("training-result"),
    (onProgress) => sendRequest("trainings", { body: {}, onProgress }),
    ({ models, skipped }) => [
      ...Object.entries(skipped).map(([task, reason]) =>
        createEmptyMessage(`${TASK_LABELS[task]} skipped. ${reason}`),
      ),
      ...models
        .filter((model) => model.inactive_reason)
        .map((model) =>
          createEmptyMessage(`${TASK_LABELS[model.task]} not activated. ${model.inactive_reason}`),
        ),
    ],
  );
  getElement("train-button").disabled = false;
  showView();
}

function showEvaluationPrompt() {
  renderAsync(
    getElement("evaluation"),
    () => null,
    () => [
      createEmptyMessage(
        "Temporary models are trained on older visits and scored on the latest. This can take a minute, and does not change the active models.",
      ),
      createButton("Evaluate", evaluateTask),
    ],
  );
}

function evaluateTask() {
  const task = getElement("task").value;
  renderAsync(
    getElement("evaluation"),
    (onProgress) => sendRequest(`evaluations/${task}`, { onProgress }),
    (evaluation) => {
      const [caption, columnTitles, tableRows] = TABLE_BUILDERS[task](evaluation);
      const maxValue = Math.max(...tableRows.map((tableRow) => tableRow[1]), 1e-9);
      const headerRow = createElement(
        "tr",
        {},
        ...["Model", ...columnTitles].map((title) => createElement("th", { scope: "col" }, title)),
      );
      const bodyRows = tableRows.map(([model, ...values]) => {
        const bar = createElement("i", {
          className: "bar",
          style: `width: ${(100 * values[0]) / maxValue}%`,
        });
        return createElement(
          "tr",
          {},
          createElement("th", { scope: "row" }, model, bar),
          ...values.map((value) => createElement("td", {}, value.toFixed(3))),
        );
      });
      const table = createElement(
        "table",
        {},
        createElement("thead", {}, headerRow),
        createElement("tbody", {}, ...bodyRows),
      );
      return [
        table,
        ...[caption, ...evaluation.notes].map((note) => createElement("p", {}, createMutedText(note))),
      ];
    },
  );
}
