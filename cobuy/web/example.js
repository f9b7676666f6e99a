// The cart that the page opens with, selected from the shop's best sellers.

import { getJson, postJson } from "./api.js";

const BEST_SELLER_COUNT = 100;
const CART_SIZE = 3;

/** Returns co-purchased items of different categories, and a round threshold about one item above their subtotal. */
export async function fetchExampleCart() {
  const bestSellers = (await getJson("items", { limit: BEST_SELLER_COUNT })).filter(
    (item) => !item.withdrawn && item.orders,
  );
  if (!bestSellers.length) return { items: [], threshold: null };
  const { edges } = await postJson("neighbourhood", { items: bestSellers.map((item) => item.item_id), limit: 1 });
  const items = selectRelatedItems(bestSellers, edges);
  return { items, threshold: computeThreshold(items) };
}

/** Starts from the pair with the highest cosine similarity, then greedily adds the most similar neighbors. */
function selectRelatedItems(bestSellers, edges) {
  const itemsById = new Map(bestSellers.map((item) => [item.item_id, item]));
  const hasDifferentCategory = (a, b) => a !== b && (a.category === null || a.category !== b.category);
  const pairs = edges
    .map(({ item_a, item_b, orders }) => ({ a: itemsById.get(item_a), b: itemsById.get(item_b), orders }))
    .filter(({ a, b }) => a && b && hasDifferentCategory(a, b))
    .map(({ a, b, orders }) => ({ a, b, overlap: orders / Math.sqrt(a.orders * b.orders) }))
    .sort((first, second) => second.overlap - first.overlap)
    .flatMap(({ a, b }) => [
      [a, b],
      [b, a],
    ]);
  const cart = [pairs[0]?.[0] ?? bestSellers[0]];
  while (cart.length < CART_SIZE) {
    const next = pairs.find(
      ([from, to]) => cart.includes(from) && cart.every((item) => hasDifferentCategory(item, to)),
    );
    if (!next) break;
    cart.push(next[1]);
  }
  return cart;
}

function computeThreshold(items) {
  const subtotal = computeSubtotal(items);
  if (!subtotal) return null;
  const meanPrice = subtotal / items.length;
  const step = 10 ** Math.floor(Math.log10(meanPrice));
  return Number((Math.ceil((subtotal + meanPrice) / step) * step).toPrecision(12));
}

/** Rounded to four decimals, the precision of prices in cobuy. */
export const computeSubtotal = (items) => Number(items.reduce((sum, item) => sum + (item.price ?? 0), 0).toFixed(4));
