// The product search: a combobox that lists best sellers until something is typed.

import { getJson } from "./api.js";
import { getElement, replaceContent, createElement } from "./dom.js";
import { renderProduct } from "./product.js";

const MAX_MATCHES = 8;
const DEBOUNCE_MS = 120;
const input = getElement("search");
const list = getElement("matches");

export function onProductSelected(onSelect) {
  let matches = [];
  let activeIndex = 0;
  let latestSearchId = null; // responses to earlier searches are discarded
  let pendingSearch = null;

  function showMatches(found, note) {
    matches = found;
    const renderOption = (item, index) =>
      createElement(
        "li",
        {
          id: `match-${index}`,
          role: "option",
          onclick: () => selectItem(item),
          onpointermove: () => activateOption(index),
        },
        renderProduct(item, item.withdrawn ? "Not on offer" : item.category, found),
      );
    replaceContent(list, found.map(renderOption));
    replaceContent(getElement("search-note"), note);
    getElement("search-popup").hidden = !found.length && !note;
    input.ariaExpanded = found.length > 0;
    activateOption(0);
  }

  function activateOption(index) {
    activeIndex = index;
    for (const [optionIndex, option] of [...list.children].entries()) option.ariaSelected = optionIndex === index;
    input.setAttribute("aria-activedescendant", list.children[index]?.id ?? "");
  }

  function closePopup() {
    latestSearchId = null;
    showMatches([]);
  }

  function selectItem(item) {
    input.value = "";
    closePopup();
    onSelect(item);
  }

  async function searchItems() {
    const searchId = (latestSearchId = Symbol());
    const text = input.value.trim();
    await new Promise((resolve) => setTimeout(resolve, DEBOUNCE_MS));
    if (searchId !== latestSearchId) return;
    const [found, note] = await getJson("items", { search: text, limit: MAX_MATCHES }).then(
      (items) => [items, !items.length && (text ? `No product matches “${text}”.` : "There are no products yet.")],
      (error) => [[], error.message],
    );
    if (searchId === latestSearchId) showMatches(found, note);
  }

  const startSearch = () => (pendingSearch = searchItems());
  const moveSelection = (step) =>
    matches.length ? activateOption((activeIndex + step + matches.length) % matches.length) : startSearch();
  const keyHandlers = {
    ArrowDown: () => moveSelection(1),
    ArrowUp: () => moveSelection(-1),
    Escape: closePopup,
    // Enter may be pressed before the results for the current text arrive.
    Enter: () => pendingSearch?.then(() => matches.length && selectItem(matches[activeIndex])),
  };

  input.addEventListener("input", startSearch);
  input.addEventListener("click", startSearch);
  input.addEventListener("blur", closePopup);
  input.addEventListener("keydown", (event) => {
    if (!keyHandlers[event.key] || event.isComposing) return;
    event.preventDefault();
    keyHandlers[event.key]();
  });
  list.addEventListener("mousedown", (event) => event.preventDefault()); // or the field's blur would close the list
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input, select")) return;
    event.preventDefault();
    input.focus();
  });
}
