// Regions by categories, shaded by forecast. It is a single tab stop; the arrow keys move within it.

import { createElement, createRow, createTable } from "./dom.js";
import { formatUnits } from "./format.js";

const KEY_OFFSETS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

/** `findForecast(region, category)` returns a forecast row, or undefined. */
export function renderGrid(regions, categories, findForecast, selected, onSelect) {
  const maximum = Math.max(
    ...regions.flatMap((region) => categories.map((category) => findForecast(region, category)?.units ?? 0)),
  );

  function moveSelection(event, rowIndex, columnIndex) {
    const offset = KEY_OFFSETS[event.key];
    if (!offset) return;
    event.preventDefault();
    const next = buttons[rowIndex + offset[0]]?.[columnIndex + offset[1]];
    next?.focus();
    next?.click();
  }

  const buttons = regions.map((region, rowIndex) =>
    categories.map((category, columnIndex) => {
      const forecast = findForecast(region, category);
      const isSelected = region === selected.region && category === selected.category;
      const attributes = {
        "aria-pressed": isSelected,
        "data-key": JSON.stringify([region, category]),
        "--fraction": (forecast?.units ?? 0) / (maximum || 1),
        tabindex: isSelected ? 0 : -1,
        title: `${category} in ${region}`,
        onclick: () => onSelect({ region, category }),
        onkeydown: (event) => moveSelection(event, rowIndex, columnIndex),
      };
      return createElement("button", attributes, forecast ? formatUnits(forecast.units) : "–");
    }),
  );
  const renderLabel = (text) => createElement("span", { title: text }, text);
  const rows = regions.map((region, rowIndex) => createRow(renderLabel(region), buttons[rowIndex]));
  return createElement(
    "div",
    { class: "scrollable" },
    createTable("grid", ["Region", ...categories.map(renderLabel)], rows),
  );
}
