// The demand forecast: a grid of regions and categories, and the selected cell's history and map.

import { getJson } from "./api.js";
import { getElement, replaceContent, createElement, createSelect } from "./dom.js";
import { formatMonth, formatUnits } from "./format.js";
import { renderGrid } from "./grid.js";
import { renderHistoryChart, listMonthsUpTo, buildSeries } from "./history.js";
import { renderMap } from "./map.js";
import { Panel, renderEmptyState, renderNotes } from "./panel.js";

const GRID_REGION_COUNT = 8;
const GRID_CATEGORY_COUNT = 6;
const MAX_MAP_REGIONS = 2_000; // the largest
const panels = { grid: new Panel("grid"), forecast: new Panel("forecast"), map: new Panel("map") };
let selected = {};
let releaseMetadata = null; // the release's filter values, and the regions' coordinates

/** Called for each new release. */
export function showDemand() {
  releaseMetadata = null;
  selectCell({});
}

function selectCell(change) {
  selected = { ...selected, ...change };
  panels.grid.load(fetchGrid, renderGridPanel);
}

/** Returns the selected name and the first `count` of `names`. A selection outside them replaces the last. */
function selectVisibleNames(names, requested, count) {
  const name = names.includes(requested) ? requested : names[0];
  const largest = names.slice(0, count);
  return [name, largest.includes(name) ? largest : [...largest.slice(0, -1), name]];
}

async function fetchGrid() {
  releaseMetadata ??= await Promise.all([getJson("demand", { limit: 1 }), getJson("regions")]);
  const [{ choices, total }, { rows: coordinates }] = releaseMetadata;
  if (!total) return null;
  const [region, regions] = selectVisibleNames(choices.region, selected.region, GRID_REGION_COUNT);
  const [category, categories] = selectVisibleNames(choices.category, selected.category, GRID_CATEGORY_COUNT);
  const forecast = await getJson("demand", {
    region: regions,
    category: categories,
    limit: GRID_REGION_COUNT * GRID_CATEGORY_COUNT,
  });
  return { forecast, choices, coordinates, regions, categories, cell: { region, category } };
}

function renderGridPanel(view) {
  getElement("map-card").hidden = !view?.coordinates.length;
  if (!view) {
    replaceContent(getElement("demand-filters"));
    panels.forecast.show(renderEmptyState("Nothing to draw yet", "A region’s sales and their forecast appear here."));
    return renderEmptyState(
      "No demand forecast yet",
      "It needs a whole month of orders, then a run of the job.",
      "cobuy train demand",
    );
  }
  const { forecast, choices, coordinates, regions, categories, cell } = view;
  const compareNames = new Intl.Collator("en", { numeric: true }).compare;
  replaceContent(
    getElement("demand-summary"),
    `Units forecast for ${formatMonth(forecast.month)}, in each region and category.`,
  );
  replaceContent(
    getElement("demand-filters"),
    createSelect("Region", choices.region.toSorted(compareNames), cell.region, (region) => selectCell({ region })),
    createSelect("Category", choices.category.toSorted(compareNames), cell.category, (category) =>
      selectCell({ category }),
    ),
  );
  const findForecast = (region, category) =>
    forecast.rows.find((row) => row.region === region && row.category === category);
  panels.forecast.load(
    () => getJson("demand/history", cell),
    ({ rows }) =>
      renderForecast(
        cell,
        findForecast(cell.region, cell.category),
        buildSeries(listMonthsUpTo(forecast.month, rows), rows),
      ),
  );
  if (coordinates.length) {
    panels.map.load(
      () => getJson("demand", { category: cell.category, limit: MAX_MAP_REGIONS }),
      ({ rows }) => renderMap(rows, coordinates, cell, selectCell),
    );
  }
  const hint = coordinates.length ? [] : ["For a map, import the regions’ coordinates with cobuy import --regions."];
  return [renderGrid(regions, categories, findForecast, cell, selectCell), renderNotes([...forecast.notes, ...hint])];
}

function renderForecast({ region, category }, forecast, points) {
  const caption = createElement("p", { class: "caption" }, createElement("b", {}, category), ` in region ${region}`);
  if (!forecast)
    return [caption, renderEmptyState("No forecast for this pair", "The region has not sold this category lately.")];
  const interval = `${formatUnits(forecast.low)} to ${formatUnits(forecast.high)}`;
  const headline = createElement(
    "p",
    { class: "headline" },
    createElement("strong", {}, formatUnits(forecast.units)),
    " ",
    `units in ${formatMonth(forecast.month)}, likely ${interval}`,
  );
  return [caption, headline, renderHistoryChart(points, forecast)];
}
