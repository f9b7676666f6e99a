// Polls the service's status, and refreshes each section whose data has changed.

import { showAlerts } from "./alerts.js";
import { getJson } from "./api.js";
import { initializeCart } from "./cart.js";
import { showDemand } from "./demand.js";
import { getElement, replaceContent, callOnChange } from "./dom.js";
import { capitalizeText, formatPlural, setCurrency } from "./format.js";
import { showHealth } from "./health.js";
import { setWatermark } from "./history.js";
import { retryFailedPanels } from "./panel.js";
import { showTrends } from "./trends.js";

const STATUS_POLL_MS = 2_000;
const ALERT_POLL_MS = 10_000;
const CONNECTION_STATES = {
  live: { label: "Live", severity: "success" },
  starting: {
    label: "Starting",
    severity: "warning",
    banner: "cobuy is restoring its state. This page fills when it is done.",
  },
  notServing: {
    label: "Live",
    severity: "success",
    banner: "This process does not have the serve role. Open a server’s page.",
  },
  offline: { label: "Offline", severity: "error", banner: "cobuy is not answering. This page keeps trying." },
};

const subscribers = {
  bundles: callOnChange(initializeCart),
  trends: callOnChange(showTrends),
  demand: callOnChange(showDemand),
  alerts: callOnChange(showAlerts),
};

const showConnection = callOnChange(({ label, severity, banner }) => {
  Object.assign(getElement("connection"), { textContent: label, className: `badge ${severity}` });
  Object.assign(getElement("banner"), { textContent: banner ?? "", hidden: !banner, className: `notice ${severity}` });
  if (!banner) retryFailedPanels();
});

function showStatus(status) {
  const hasServeRole = status.roles.includes("serve");
  const problems = status.problems.map(({ component, detail }) => `${capitalizeText(component)}: ${detail}.`);
  if (problems.length) showConnection({ label: "Degraded", severity: "error", banner: problems.join(" ") });
  else showConnection(CONNECTION_STATES[!status.ready ? "starting" : hasServeRole ? "live" : "notServing"]);
  setCurrency(status.currency);
  setWatermark(status.clock);
  replaceContent(
    getElement("headline"),
    status.orders !== null && `${formatPlural(status.orders, "order")} · ${formatPlural(status.items, "item")}`,
  );
  showHealth(status);
  document.body.classList.toggle("health-only", !hasServeRole);
  if (!status.ready || !hasServeRole) return;
  const getReleaseId = (job) => status.jobs[job].release?.id ?? null;
  subscribers.bundles([getReleaseId("bundles"), status.items !== 0]);
  subscribers.trends(getReleaseId("trends"));
  subscribers.demand(getReleaseId("demand"));
  subscribers.alerts(Math.floor(Date.now() / ALERT_POLL_MS));
}

function highlightCurrentSection() {
  const links = [...document.querySelectorAll("nav a")];
  const current = links.findLast(
    (link) => getElement(link.hash.slice(1)).getBoundingClientRect().top < innerHeight / 2,
  );
  for (const link of links) link.ariaCurrent = link === current ? "location" : null;
}

async function pollStatus() {
  try {
    if (!document.hidden) await getJson("status").then(showStatus, () => showConnection(CONNECTION_STATES.offline));
  } finally {
    setTimeout(pollStatus, STATUS_POLL_MS);
  }
}

addEventListener("scroll", highlightCurrentSection, { passive: true });
highlightCurrentSection();
pollStatus();
