// The cart: its lines, its threshold, and the lookups that follow each change.

import { postJson } from "./api.js";
import { getElement, replaceContent, createElement } from "./dom.js";
import { fetchExampleCart, computeSubtotal } from "./example.js";
import { formatMoney, getTitle } from "./format.js";
import { renderNeighborhood } from "./neighborhood.js";
import { renderOffers, showMethod } from "./offers.js";
import { Panel, renderEmptyState } from "./panel.js";
import { renderProduct, renderIconButton } from "./product.js";
import { onProductSelected } from "./search.js";

const MAX_OFFERS = 6;
const MAX_NEIGHBORS = 12;
const panels = { lines: new Panel("lines"), offers: new Panel("offers"), graph: new Panel("neighborhood") };
const thresholdInput = getElement("threshold");
let cart = null; // null until the example cart loads or the user edits the cart

/** Called at the start, when the shop gets its first items, and for each new release. */
export function initializeCart() {
  if (cart?.length) return setCart(cart);
  // If the example fails to load, the cart starts empty and the offers panel shows the error.
  const cartAtRequest = cart;
  fetchExampleCart()
    .catch(() => ({ items: [], threshold: null }))
    .then(({ items, threshold }) => {
      if (cart !== cartAtRequest) return;
      thresholdInput.value ||= threshold ?? "";
      setCart(items);
    });
}

const getItemIds = () => cart.map((item) => item.item_id);

function addItems(...items) {
  cart ??= [];
  setCart([...cart, ...items.filter((item) => !getItemIds().includes(item.item_id))]);
}

function removeItem(item) {
  setCart(cart.filter((other) => other !== item));
  if (!cart.length) getElement("search").focus();
}

function setCart(items) {
  cart = items;
  getElement("clear-cart").hidden = !cart.length;
  showOffers();
  if (!cart.length) {
    panels.lines.show(renderEmptyState("The cart is empty", "Search for a product, or add an offer."));
    panels.graph.show(renderEmptyState("Nothing to draw yet", "Add a product to see what is bought with it."));
    return;
  }
  panels.lines.show(createElement("ol", { class: "products" }, cart.map(renderCartLine)));
  panels.graph.load(
    () => postJson("neighbourhood", { items: getItemIds(), limit: MAX_NEIGHBORS }),
    (graph) => renderNeighborhood(graph, getItemIds(), addItems),
  );
}

const renderCartLine = (item, index) =>
  createElement(
    "li",
    {},
    createElement("span", { class: "number", "aria-hidden": "true" }, index + 1),
    renderProduct(item, item.category, cart),
    renderIconButton("×", `Remove ${getTitle(item)}`, item.item_id, () => removeItem(item)),
  );

function showOffers() {
  const subtotal = computeSubtotal(cart);
  const threshold = (thresholdInput.validity.valid && thresholdInput.valueAsNumber) || null;
  const request = { items: getItemIds(), limit: MAX_OFFERS, ...(threshold && { subtotal, threshold }) };
  replaceContent(getElement("subtotal"), formatMoney(subtotal));
  replaceContent(getElement("request"), `POST /v1/bundles\n${JSON.stringify(request, null, 2)}`);
  getElement("progress").value = threshold ? subtotal / threshold : 0;
  replaceContent(getElement("gap"), describeGap(subtotal, threshold));
  panels.offers.load(
    () => postJson("bundles", request),
    (reply) => {
      showMethod(reply);
      return renderOffers(reply, addItems);
    },
  );
}

function describeGap(subtotal, threshold) {
  if (!thresholdInput.validity.valid) return "The threshold must be an amount, such as 50.";
  if (!threshold) return "Set a threshold to get only offers that reach it.";
  return subtotal >= threshold
    ? "Threshold reached."
    : [createElement("b", {}, formatMoney(threshold - subtotal)), " to go"];
}

onProductSelected(addItems);
thresholdInput.addEventListener("input", () => (cart ? showOffers() : setCart([])));
getElement("clear-cart").addEventListener("click", () => {
  setCart([]);
  getElement("search").focus();
});
