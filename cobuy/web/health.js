// Order counts, recent orders, and each job's release.

import {
  getElement,
  replaceContent,
  createElement,
  callOnChange,
  createResponsiveSvg,
  createSvgElement,
} from "./dom.js";
import { formatElapsedTime, formatCount, formatPlural, formatShopTime, formatShortShopTime } from "./format.js";
import { Panel, renderEmptyState } from "./panel.js";
import { renderRelease } from "./release.js";

const BAR_COUNT = 60;
const MAX_RECENT_ORDERS = 6;
const countsPanel = new Panel("counts");
const recentOrdersPanel = new Panel("recent-orders");
let samples = []; // the order count at each status poll

const showRecentOrders = callOnChange((orders) => {
  const renderOrder = ({ order_id, time, items }) =>
    createElement(
      "li",
      { title: `Order ${order_id}` },
      createElement("time", { datetime: time }, formatShortShopTime(time)),
      createElement("span", {}, items.join(", ")),
      createElement("small", {}, formatPlural(items.length, "item")),
    );
  recentOrdersPanel.show(
    orders.length
      ? createElement("ol", { class: "recent-orders" }, orders.slice(0, MAX_RECENT_ORDERS).map(renderOrder))
      : renderEmptyState(
          "No orders have arrived",
          "Post them to /v1/orders, send them to Kafka, or import a file.",
          "cobuy import orders.csv",
        ),
  );
});

const releaseUpdaters = ["bundles", "trends", "demand"].map((job) => {
  const panel = new Panel(`${job}-release`);
  const showRelease = callOnChange((state) => panel.show(renderRelease(job, state)));
  return ({ [job]: state }) => {
    showRelease(state);
    // Only this text changes with time; rendering the whole panel again would close an open table.
    for (const time of panel.element.querySelectorAll("time")) replaceContent(time, formatElapsedTime(time.dateTime));
  };
});

export function showHealth(status) {
  const isLive = status.ready && status.orders !== null; // restored orders are not new orders
  samples = isLive ? [...samples, { time: performance.now() / 1000, orders: status.orders }].slice(-BAR_COUNT - 1) : [];
  const renderTile = (name, value) =>
    createElement(
      "div",
      {},
      createElement("dt", {}, name),
      createElement("dd", {}, value === null ? "–" : formatCount(value)),
    );
  const tiles = [
    renderTile("Orders", status.orders),
    renderTile("Items", status.items),
    renderTile("Units", status.units),
    renderTile("Rejected", status.rejected),
  ];
  countsPanel.show(createElement("dl", { class: "tiles" }, tiles), renderOrderRate());
  replaceContent(getElement("watermark"), status.clock && `Shop’s clock: ${formatShopTime(status.clock)}`);
  showRecentOrders(status.recent_orders.toSorted((a, b) => new Date(b.time) - new Date(a.time)));
  for (const showRelease of releaseUpdaters) showRelease(status.jobs);
}

function renderOrderRate() {
  const newOrderCounts = samples.slice(1).map((sample, index) => Math.max(sample.orders - samples[index].orders, 0));
  const total = newOrderCounts.reduce((sum, orders) => sum + orders, 0);
  const summary = newOrderCounts.length
    ? `${formatPlural(total, "new order")} in the last ${formatCount(samples.at(-1).time - samples[0].time)} seconds`
    : "Watching for new orders";
  const bars = createResponsiveSvg("order-rate", summary, (width, height) =>
    Array.from({ length: BAR_COUNT }, (_, index) => {
      const orders = newOrderCounts[index - BAR_COUNT + newOrderCounts.length] ?? 0;
      const barHeight = Math.max((orders / Math.max(...newOrderCounts, 1)) * height, 3);
      const box = {
        x: (index * width) / BAR_COUNT,
        y: height - barHeight,
        width: (0.7 * width) / BAR_COUNT,
        height: barHeight,
      };
      return createSvgElement("rect", { class: orders ? "sold" : "idle", rx: 1.5, ...box });
    }),
  );
  return [bars, createElement("p", { class: "note" }, summary)];
}
