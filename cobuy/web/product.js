// Rendering of a product in a list.

import { createElement } from "./dom.js";
import { formatMoney, getTitle } from "./format.js";

/** Also shows the id of `item` if another entry of `list` has the same title. */
export function renderProduct(item, detail, list = []) {
  const hasDuplicateTitle = list.some((other) => other !== item && getTitle(other) === getTitle(item));
  const title = createElement(
    "b",
    { title: item.item_id },
    getTitle(item),
    hasDuplicateTitle && createElement("small", {}, ` ${item.item_id}`),
  );
  return [
    createElement("span", { class: "product" }, title, createElement("small", {}, detail)),
    createElement("span", { class: "price" }, item.price == null ? "–" : formatMoney(item.price)),
  ];
}

/** A button with a one-character `icon`, such as + or ×. */
export const renderIconButton = (icon, label, key, onclick) =>
  createElement("button", { class: "icon", "aria-label": label, title: label, "data-key": key, onclick }, icon);
