// The co-purchase graph around the cart: cart items on the left, their neighbors on an arc.

import { createElement, createResponsiveSvg, createSvgElement } from "./dom.js";
import { formatCount, formatPlural, truncateText, getTitle } from "./format.js";
import { renderEmptyState } from "./panel.js";

const MAX_CART_NODES = 8; // the newest; more would overlap
const CHARACTER_WIDTH = 6.6;

export function renderNeighborhood({ nodes, edges }, cartIds, addItems) {
  const cart = nodes.filter((node) => cartIds.includes(node.item_id)).slice(-MAX_CART_NODES);
  const sharedOrderCounts = new Map();
  for (const { item_a, item_b, orders } of edges) {
    if (cartIds.includes(item_a)) sharedOrderCounts.set(item_b, (sharedOrderCounts.get(item_b) ?? 0) + orders);
    if (cartIds.includes(item_b)) sharedOrderCounts.set(item_a, (sharedOrderCounts.get(item_a) ?? 0) + orders);
  }
  const neighbors = nodes
    .filter((node) => !cartIds.includes(node.item_id))
    .map((node) => ({ ...node, sharedOrderCount: sharedOrderCounts.get(node.item_id) ?? 0 }))
    .sort((a, b) => b.sharedOrderCount - a.sharedOrderCount);
  if (!neighbors.some((node) => node.sharedOrderCount)) {
    return renderEmptyState("No shared orders yet", "Nothing on offer has been bought with these products.");
  }
  const label = `Bought with the cart: ${neighbors.map(getTitle).join(", ")}`;
  return [
    createResponsiveSvg("graph", label, (width, height) =>
      renderGraph(cart, neighbors, edges, cartIds, addItems, width, height),
    ),
    createElement("p", { class: "note" }, "A thicker line is more orders together. Click a product to add it."),
  ];
}

function renderGraph(cart, neighbors, edges, cartIds, addItems, width, height) {
  const positions = computeLayout(cart, neighbors, width, height);
  const visibleEdges = edges.filter((edge) => positions.has(edge.item_a) && positions.has(edge.item_b));
  const maximum = Math.max(...visibleEdges.map((edge) => edge.orders));
  const edgeElements = visibleEdges.map((edge) =>
    renderEdge(positions.get(edge.item_a), positions.get(edge.item_b), edge.orders / maximum),
  );
  const highlightEdges = (id) =>
    visibleEdges.forEach((edge, index) => {
      const isIncident = edge.item_a === id || edge.item_b === id;
      edgeElements[index].classList.toggle("highlighted", isIncident);
      edgeElements[index].classList.toggle("dimmed", id !== null && !isIncident);
    });
  const renderNode = (node, attributes, ...children) => {
    const { x, y } = positions.get(node.item_id);
    const listeners = {
      onpointerenter: () => highlightEdges(node.item_id),
      onpointerleave: () => highlightEdges(null),
    };
    const tooltip = createSvgElement("title", {}, `${getTitle(node)}: in ${formatPlural(node.orders, "order")}`);
    return createSvgElement("g", { transform: `translate(${x} ${y})`, ...listeners, ...attributes }, tooltip, children);
  };
  const largest = Math.max(...neighbors.map((node) => node.orders), 1);
  const renderNeighbor = (node) => {
    const labelWidth = width - positions.get(node.item_id).x;
    return renderNode(
      node,
      { class: "neighbor", onclick: () => addItems(node) },
      createSvgElement("circle", { r: 4 + 5 * Math.sqrt(node.orders / largest) }),
      createSvgElement(
        "text",
        { x: 15 },
        truncateText(getTitle(node), Math.floor((labelWidth - 48) / CHARACTER_WIDTH)),
      ),
      createSvgElement("text", { x: labelWidth, class: "end muted" }, formatCount(node.sharedOrderCount)),
    );
  };
  const renderCartNode = (node) =>
    renderNode(
      node,
      { class: "cart-node" },
      createSvgElement("circle", { r: 13 }),
      createSvgElement("text", {}, cartIds.indexOf(node.item_id) + 1),
    );
  return [edgeElements, neighbors.map(renderNeighbor), cart.map(renderCartNode)];
}

function computeLayout(cart, neighbors, width, height) {
  const computeOffset = (index, total, step) =>
    (index - (total - 1) / 2) * Math.min(step, (height - 30) / Math.max(total - 1, 1));
  const positions = new Map();
  cart.forEach((node, index) =>
    positions.set(node.item_id, { x: 36, y: height / 2 + computeOffset(index, cart.length, 96), isInCart: true }),
  );
  neighbors.forEach((node, index) => {
    const offset = computeOffset(index, neighbors.length, 48);
    const arcOffset = 1 - ((2 * offset) / height) ** 2;
    positions.set(node.item_id, { x: width * (0.3 + 0.1 * arcOffset), y: height / 2 + offset, isInCart: false });
  });
  return positions;
}

/** An S-curve between a cart item and a neighbor, or an arc between two nodes of the same column. */
function renderEdge(a, b, strength) {
  const middle = (a.x + b.x) / 2;
  const arcX = middle - Math.min(12 + Math.abs(a.y - b.y) / 4, a.isInCart ? 44 : 90);
  const controlX = a.isInCart === b.isInCart ? arcX : middle;
  return createSvgElement("path", {
    class: a.isInCart || b.isInCart ? "edge" : "edge secondary",
    d: `M${a.x} ${a.y}C${controlX} ${a.y} ${controlX} ${b.y} ${b.x} ${b.y}`,
    "stroke-width": 0.6 + 6 * strength ** 0.75,
  });
}
