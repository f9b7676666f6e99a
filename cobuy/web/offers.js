// A cart reply: single offers with their reasons, then the sets that close the gap together.

import { getElement, createElement } from "./dom.js";
import { formatMoney, capitalizeText, getTitle } from "./format.js";
import { renderEmptyState } from "./panel.js";
import { renderProduct, renderIconButton } from "./product.js";

const MAX_SETS = 2;
const METHOD_LABELS = { ranker: "Trained ranker", graph: "From the graph alone", "best sellers": "Best sellers" };

export function showMethod({ method, items }) {
  Object.assign(getElement("method"), { textContent: METHOD_LABELS[method], hidden: !items.length });
}

export function renderOffers({ items, sets, gap }, addItems) {
  if (!items.length && !sets.length) {
    return gap
      ? renderEmptyState(
          "Nothing closes this gap",
          `No item or small set costs ${formatMoney(gap)}. Try a lower threshold.`,
        )
      : renderEmptyState("Nothing to offer yet", "Offers appear with the first orders.", "cobuy import orders.csv");
  }
  const renderOffer = (item) =>
    createElement(
      "li",
      {},
      renderProduct(item, capitalizeText(item.reason), items),
      renderIconButton("+", `Add ${getTitle(item)}`, item.item_id, () => addItems(item)),
    );
  const renderSet = ({ items: members, price }) => {
    const title = members.map(getTitle).join(" + ");
    return createElement(
      "li",
      {},
      renderProduct({ title, price }),
      renderIconButton("+", `Add ${title}`, title, () => addItems(...members)),
    );
  };
  return [
    items.length > 0 && createElement("ol", { class: "products" }, items.map(renderOffer)),
    sets.length > 0 && [
      createElement("h4", { class: "divider" }, "Or close the gap with a set"),
      createElement("ol", { class: "products sets" }, sets.slice(0, MAX_SETS).map(renderSet)),
    ],
  ];
}
