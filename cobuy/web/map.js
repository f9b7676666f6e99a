// One category's forecast at each region's coordinates, on a grid of latitude and longitude.

import { createElement, createResponsiveSvg, createSvgElement } from "./dom.js";
import { truncateText, formatUnits } from "./format.js";
import { computeTickStep } from "./history.js";
import { renderEmptyState } from "./panel.js";

const MAX_RADIUS = 26; // pixels; less in a narrow chart
const PADDING = 44;
const MAX_LABELS = 14;

/** `rows` must be sorted by units descending, so that small circles are drawn over large ones. */
export function renderMap(rows, regions, selected, onSelect) {
  const coordinates = new Map(regions.map((entry) => [entry.region, entry]));
  const markers = rows
    .filter((row) => coordinates.has(row.region))
    .map((row) => ({ ...row, ...coordinates.get(row.region) }));
  if (!markers.length)
    return renderEmptyState("Nothing to place", "No region that sells this category has coordinates.");
  const describeMarker = (marker) => `${marker.region}: ${formatUnits(marker.units)} units`;
  const chart = createResponsiveSvg(
    "map",
    markers.slice(0, MAX_LABELS).map(describeMarker).join("; "),
    (width, height) => {
      const { scaleX, scaleY, graticule } = createProjection(markers, width, height);
      const computeRadius = (marker) =>
        Math.max(Math.min(MAX_RADIUS, width / 20) * Math.sqrt(marker.units / (markers[0].units || 1)), 2.5);
      const isSelected = (marker) => marker.region === selected.region;
      const renderMarker = (marker) => {
        const attributes = { cx: scaleX(marker.longitude), cy: scaleY(marker.latitude), r: computeRadius(marker) };
        const onclick = () => onSelect({ region: marker.region });
        return createSvgElement(
          "circle",
          { ...attributes, class: isSelected(marker) ? "selected" : null, onclick },
          createSvgElement("title", {}, describeMarker(marker)),
        );
      };
      const labels = [...markers.filter(isSelected), ...markers.slice(0, MAX_LABELS)].map((marker) => ({
        x: scaleX(marker.longitude),
        y: scaleY(marker.latitude) - computeRadius(marker) - 8,
        text: truncateText(marker.region, 16),
      }));
      const renderLabel = ({ text, x, y }) => createSvgElement("text", { class: "middle region-label", x, y }, text);
      return [graticule, markers.map(renderMarker), removeOverlappingLabels(labels).map(renderLabel)];
    },
  );
  const category = createElement("b", {}, selected.category);
  return [createElement("p", { class: "caption" }, category, " in every region"), chart];
}

/** Equirectangular, true to scale at the middle latitude. */
function createProjection(markers, width, height) {
  const computeExtent = (name) => {
    const values = markers.map((marker) => marker[name]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return [(low + high) / 2, Math.max(high - low, 0.01)];
  };
  const [[latitude, latitudeSpan], [longitude, longitudeSpan]] = [
    computeExtent("latitude"),
    computeExtent("longitude"),
  ];
  const longitudeScale = Math.max(Math.cos((latitude * Math.PI) / 180), 0.1);
  const scale = Math.min(
    (height - 2 * PADDING) / latitudeSpan,
    (width - 2 * PADDING) / (longitudeSpan * longitudeScale),
  ); // pixels per degree
  const scaleX = (degrees) => width / 2 + (degrees - longitude) * scale * longitudeScale;
  const scaleY = (degrees) => height / 2 - (degrees - latitude) * scale;
  const step = computeTickStep(60 / (scale * longitudeScale));
  const listGridLines = (middle, span, limit) =>
    Array.from(
      { length: Math.ceil(span / step) + 1 },
      (_, index) => (Math.floor((middle - span / 2) / step) + index) * step,
    )
      .map((degrees) => Number(degrees.toPrecision(8)))
      .filter((degrees) => Math.abs(degrees) <= limit);
  const formatDegrees = (degrees, below, above) =>
    `${Math.abs(degrees)}°${degrees < 0 ? below : degrees > 0 ? above : ""}`;
  const graticule = [
    listGridLines(latitude, height / scale, 90).map((degrees) => [
      createSvgElement("line", { class: "gridline", x2: width, y1: scaleY(degrees), y2: scaleY(degrees) }),
      scaleY(degrees) < height - 20 &&
        createSvgElement("text", { class: "muted", x: 6, y: scaleY(degrees) - 9 }, formatDegrees(degrees, "S", "N")),
    ]),
    listGridLines(longitude, width / scale / longitudeScale, 180).map((degrees) => [
      createSvgElement("line", { class: "gridline", y2: height, x1: scaleX(degrees), x2: scaleX(degrees) }),
      scaleX(degrees) > 0 &&
        createSvgElement(
          "text",
          { class: "muted", x: scaleX(degrees) + 5, y: height - 10 },
          formatDegrees(degrees, "W", "E"),
        ),
    ]),
  ];
  return { scaleX, scaleY, graticule };
}

/** Drops each label that would overlap an earlier one. */
function removeOverlappingLabels(labels) {
  const retained = [];
  const hasOverlap = (a, b) => Math.abs(a.y - b.y) < 14 && Math.abs(a.x - b.x) < 4 * (a.text.length + b.text.length);
  for (const label of labels) if (!retained.some((other) => hasOverlap(label, other))) retained.push(label);
  return retained;
}
