// Monthly units as a sparkline, or as bars with a forecast and its interval.

import { createElement, createResponsiveSvg, createSvgElement } from "./dom.js";
import { formatCompact, formatMonth, formatMonthAndYear, formatShortMonth, formatUnits } from "./format.js";

const MAX_MONTHS = 24;
const MARGIN = { top: 8, left: 38, bottom: 36 };
let currentMonth = null;

/** `watermark` is the shop's event time, as an ISO timestamp. Its month is incomplete. */
export function setWatermark(watermark) {
  currentMonth = watermark?.slice(0, 7) ?? null;
}

const parseMonthIndex = (name) => Number(name.slice(0, 4)) * 12 + Number(name.slice(5)) - 1;
const formatMonthIndex = (number) => `${Math.floor(number / 12)}-${String((number % 12) + 1).padStart(2, "0")}`;

/** Returns the months from the first in `rows` up to `target`: at least six, and at most MAX_MONTHS + 1. */
export function listMonthsUpTo(target, rows) {
  const last = parseMonthIndex(target);
  const oldest = rows.reduce((minimum, row) => Math.min(minimum, parseMonthIndex(row.month)), last - 5);
  const first = Math.max(oldest, last - MAX_MONTHS);
  return Array.from({ length: last - first + 1 }, (_, index) => formatMonthIndex(first + index));
}

/** Returns a point for each of `months`, with 0 units where `rows` has none. */
export function buildSeries(months, rows) {
  const unitsByMonth = new Map(rows.map((row) => [row.month, row.units]));
  return months.map((name) => ({
    month: name,
    units: unitsByMonth.get(name) ?? 0,
    isComplete: !currentMonth || name < currentMonth,
  }));
}

export function renderSparkline(points) {
  const values = points.filter((point) => point.isComplete).map((point) => point.units);
  return createResponsiveSvg("sparkline", `Units a month: ${values.map(formatUnits).join(", ")}`, (width, height) => {
    const maximum = Math.max(...values) || 1;
    const scaleX = (index) => (index / Math.max(values.length - 1, 1)) * (width - 4);
    const scaleY = (value) => height - 3 - (value / maximum) * (height - 6);
    const polylinePoints = values.map((value, index) => `${scaleX(index)},${scaleY(value)}`).join(" ");
    const last = values.length - 1;
    if (last < 0) return [];
    return [
      createSvgElement("polygon", { points: `0,${height} ${polylinePoints} ${scaleX(last)},${height}` }),
      createSvgElement("polyline", { points: polylinePoints }),
      createSvgElement("circle", { cx: scaleX(last), cy: scaleY(values[last]), r: 2.5 }),
    ];
  });
}

/** `forecast`, if given, is a row of the demand table for the last of the points. */
export function renderHistoryChart(points, forecast) {
  const describePoint = (point) =>
    `${formatMonth(point.month)}: ${formatUnits(point.units)}${point.isComplete ? "" : " so far"}`;
  const chart = createResponsiveSvg("history", points.map(describePoint).join("; "), (width, height) => {
    const ticks = computeTicks(Math.max(...points.map((point) => point.units), forecast?.high ?? 0));
    const axisY = height - MARGIN.bottom;
    const bandWidth = (width - MARGIN.left) / points.length;
    const barWidth = Math.min(bandWidth * 0.66, 34);
    const scaleX = (index) => MARGIN.left + (index + 0.5) * bandWidth;
    const scaleY = (value) => axisY - (value / ticks.at(-1)) * (axisY - MARGIN.top);
    const renderBar = (index, low, high, className, tooltip) => {
      const box = {
        x: scaleX(index) - barWidth / 2,
        y: scaleY(high),
        width: barWidth,
        height: Math.max(scaleY(low) - scaleY(high), 0),
      };
      return createSvgElement("rect", { class: className, rx: 3, ...box }, createSvgElement("title", {}, tooltip));
    };
    const last = points.length - 1;
    return [
      ticks.map((tick) => [
        createSvgElement("line", { class: "gridline", x1: MARGIN.left, x2: width, y1: scaleY(tick), y2: scaleY(tick) }),
        createSvgElement("text", { class: "end muted", x: MARGIN.left - 8, y: scaleY(tick) }, formatCompact(tick)),
      ]),
      points.map((point, index) =>
        renderBar(index, 0, point.units, point.isComplete ? "sold" : "partial", describePoint(point)),
      ),
      forecast && [
        renderBar(
          last,
          forecast.low,
          forecast.high,
          "interval",
          `${formatUnits(forecast.low)} to ${formatUnits(forecast.high)}`,
        ),
        createSvgElement("path", {
          class: "point-forecast",
          d: `M${scaleX(last) - barWidth / 2} ${scaleY(forecast.units)}h${barWidth}`,
        }),
      ],
      renderMonthLabels(points, Math.ceil(30 / bandWidth), scaleX, axisY),
    ];
  });
  const renderLegendEntry = (className, text) =>
    createElement("li", {}, createElement("i", { class: className }), text);
  const legendEntries = [
    renderLegendEntry("sold", "Sold"),
    points.some((point) => !point.isComplete && point.units) &&
      renderLegendEntry("partial", `${formatMonthAndYear(currentMonth)} so far`),
    forecast && [renderLegendEntry("point-forecast", "Forecast"), renderLegendEntry("interval", "80% interval")],
  ];
  return [chart, createElement("ul", { class: "legend" }, legendEntries)];
}

/** Labels every `step`th month, counted from the last. The first label of each year also shows the year. */
function renderMonthLabels(points, step, scaleX, axisY) {
  const labeledPoints = [...points.entries()].filter(([index]) => (points.length - 1 - index) % step === 0);
  const getYear = (labelIndex) => labeledPoints[labelIndex]?.[1].month.slice(0, 4);
  return labeledPoints.map(([index, point], labelIndex) => [
    createSvgElement("text", { class: "middle muted", x: scaleX(index), y: axisY + 13 }, formatShortMonth(point.month)),
    getYear(labelIndex) !== getYear(labelIndex - 1) &&
      createSvgElement("text", { class: "middle muted", x: scaleX(index), y: axisY + 28 }, getYear(labelIndex)),
  ]);
}

/** Returns the smallest value of at least `amount` that is 1, 2 or 5 times a power of ten. */
export function computeTickStep(amount) {
  const power = 10 ** Math.floor(Math.log10(amount));
  return [1, 2, 5, 10].find((factor) => factor * power >= amount) * power;
}

function computeTicks(maximum) {
  const step = computeTickStep(Math.max(maximum, 1) / 5);
  return Array.from({ length: Math.ceil(Math.max(maximum, 1) / step) + 1 }, (_, index) => index * step);
}
