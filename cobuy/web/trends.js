// A community's rising tags, and the history of the selected tag.

import { getJson } from "./api.js";
import { getElement, replaceContent, createElement, createMeter, createRow, createSelect, createTable } from "./dom.js";
import { formatMonth, formatMonthAndYear, formatPercent, formatUnits } from "./format.js";
import { renderHistoryChart, listMonthsUpTo, buildSeries, renderSparkline } from "./history.js";
import { Panel, renderEmptyState, renderNotes } from "./panel.js";

const MAX_TAGS = 10;
const UNKNOWN_COMMUNITY = "unknown"; // the community of orders that name none
const panels = { tags: new Panel("tags"), history: new Panel("tag-history") };
let selected = null;

export function showTrends() {
  panels.tags.load(fetchTrends, renderTrends);
}

async function fetchTrends() {
  const communities = (await getJson("trends", { limit: 1 })).choices?.community ?? [];
  const community = [selected, ...communities.filter((name) => name !== UNKNOWN_COMMUNITY), UNKNOWN_COMMUNITY].find(
    (name) => communities.includes(name),
  );
  const trends = await getJson("trends", { community, limit: MAX_TAGS });
  const tag = trends.rows.map((trend) => trend.tag);
  const history = tag.length ? (await getJson("trends/history", { community, tag })).rows : [];
  return { ...trends, communities, community, history };
}

function renderTrends({ rows, month: target, notes: forecastNotes, communities, community, history }) {
  if (!rows.length) {
    replaceContent(getElement("trend-filters"));
    panels.history.show(renderEmptyState("No tag to draw", "A tag’s monthly sales appear here."));
    return renderEmptyState(
      "No trend forecast yet",
      "It needs a few whole months of orders, then a run of the job.",
      "cobuy train trends",
    );
  }
  const selectCommunity = (name) => {
    selected = name;
    showTrends();
  };
  replaceContent(
    getElement("trend-filters"),
    createSelect("Community", communities.toSorted(), community, selectCommunity),
  );
  replaceContent(
    getElement("trends-summary"),
    `The chance that a tag is on the community’s top list in ${formatMonth(target)}, ` +
      `having been off it in ${formatMonth(rows[0].compared_with)}.`,
  );
  const months = listMonthsUpTo(target, history);
  const points = rows.map((trend) =>
    buildSeries(
      months,
      history.filter((sales) => sales.tag === trend.tag),
    ),
  );
  const tagRows = rows.map((trend, index) => renderTagRow(trend, points[index], () => selectTag(index)));

  function selectTag(selectedIndex) {
    tagRows.forEach((tagRow, index) => (tagRow.querySelector("button").ariaPressed = index === selectedIndex));
    const caption = createElement(
      "p",
      { class: "caption" },
      createElement("b", {}, rows[selectedIndex].tag),
      ` in community ${community}`,
    );
    panels.history.show(caption, renderHistoryChart(points[selectedIndex]));
  }

  selectTag(0);
  const headings = ["Tag", "History", formatMonthAndYear(rows[0].compared_with), "Last month", "Chance"];
  return [createTable("tags", headings, tagRows), renderNotes(forecastNotes)];
}

const renderTagRow = (trend, points, onclick) =>
  createRow(
    createElement(
      "button",
      { "data-key": trend.tag },
      trend.tag,
      trend.category ? createElement("small", {}, trend.category) : null,
    ),
    [
      renderSparkline(points),
      formatUnits(trend.last_year_units),
      formatUnits(trend.recent_units),
      createElement(
        "span",
        { class: "probability" },
        createMeter(trend.score),
        createElement("b", {}, formatPercent(trend.score)),
      ),
    ],
    { onclick },
  );
