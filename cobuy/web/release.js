// A job's live release, and its backtest beside the baselines.

import { createElement, createMeter, createRow, createTable } from "./dom.js";
import { formatDecimal, formatPrecisePercent, capitalizeText, formatUnits } from "./format.js";
import { renderEmptyState, renderNotes } from "./panel.js";

const PRIMARY_METRICS = {
  bundles: {
    name: "hit_rate",
    text: "Hidden item found in the top ten; higher is better",
    format: formatPrecisePercent,
  },
  trends: { name: "auc", text: "AUC of the ranking of tags; higher is better", format: formatDecimal },
  demand: { name: "wape", text: "Error as a share of units sold; lower is better", format: formatPrecisePercent },
};

export function renderRelease(job, { release: live, pinned, problem, damage }) {
  const warnings = [damage, problem].map(
    (text) => text && createElement("p", { class: "notice warning" }, capitalizeText(text)),
  );
  if (!live)
    return [
      warnings,
      renderEmptyState("No release yet", "The job runs on a schedule. To run it now:", `cobuy train ${job}`),
    ];
  return [
    createElement(
      "p",
      { class: "release" },
      createElement("code", {}, live.id),
      createElement("span", { class: `badge ${pinned ? "warning" : "success"}` }, pinned ? "Pinned" : "Live"),
    ),
    createElement(
      "p",
      { class: "note" },
      "Trained ",
      createElement("time", { datetime: live.created }),
      `, in ${formatUnits(live.seconds)} s on ${live.device}`,
    ),
    warnings,
    live.backtest.length
      ? renderBacktest(live.backtest, PRIMARY_METRICS[job])
      : createElement("p", { class: "note" }, "There were too few orders for a backtest."),
    renderNotes(live.notes),
  ];
}

function renderBacktest(rows, { name, text, format }) {
  const maximum = Math.max(...rows.map((metrics) => metrics[name] ?? 0)) || 1;
  const formatMetric = (value, formatValue) => (value == null ? "–" : formatValue(value));
  const renderBar = (metrics) =>
    createElement(
      "li",
      { class: metrics.method === "cobuy" ? "highlighted" : null },
      createElement("span", {}, metrics.method),
      createMeter((metrics[name] ?? 0) / maximum),
      createElement("span", {}, formatMetric(metrics[name], format)),
    );
  const names = Object.keys(rows[0]).filter((key) => key !== "method");
  const metricRows = names.map((key) =>
    createRow(
      key.replaceAll("_", " "),
      rows.map((metrics) => formatMetric(metrics[key], formatDecimal)),
    ),
  );
  const scrollAttributes = { class: "scrollable", tabindex: 0 };
  return [
    createElement("h4", { class: "divider" }, text),
    createElement("ul", { class: "backtest" }, rows.map(renderBar)),
    createElement(
      "details",
      {},
      createElement("summary", {}, "All figures"),
      createElement(
        "div",
        scrollAttributes,
        createTable("metrics", ["Figure", ...rows.map((metrics) => metrics.method)], metricRows),
      ),
    ),
  ];
}
