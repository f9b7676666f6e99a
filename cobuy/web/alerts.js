// The trend and surge alerts that were raised, newest first.

import { getJson } from "./api.js";
import { createElement } from "./dom.js";
import { formatElapsedTime, capitalizeText, getTitle } from "./format.js";
import { Panel, renderEmptyState } from "./panel.js";

const MAX_ALERTS = 20;
const panel = new Panel("alerts");

export function showAlerts() {
  panel.load(() => getJson("alerts", { limit: MAX_ALERTS }), renderAlerts);
}

function renderAlerts(alerts) {
  if (!alerts.length)
    return renderEmptyState("No alerts yet", "One is raised when a tag is likely to trend, or surges this month.");
  return createElement("ol", { class: "alerts" }, alerts.map(renderAlert));
}

function renderAlert({ kind, headline, merchant, items, raised }) {
  const details = [formatElapsedTime(raised), merchant && `for ${merchant}`, items.map(getTitle).join(", ")];
  return createElement(
    "li",
    {},
    createElement("span", { class: `badge ${kind === "surge" ? "warning" : "success"}` }, capitalizeText(kind)),
    createElement(
      "div",
      {},
      createElement("p", {}, headline),
      createElement("small", {}, details.filter(Boolean).join(" · ")),
    ),
  );
}
