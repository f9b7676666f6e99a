// A card's body, which is loading, loaded, empty or failed. Until its first content, the style sheet draws a skeleton.

import { getElement, replaceContent, createElement } from "./dom.js";

const retriesByPanel = new Map();

export class Panel {
  #latestAttempt = null;

  constructor(id) {
    this.element = getElement(id);
  }

  /** Shows `render(await fetchData())`, unless a later call supersedes it. The old content stays while loading. */
  async load(fetchData, render) {
    const attempt = (this.#latestAttempt = () => this.load(fetchData, render));
    this.element.ariaBusy = "true";
    retriesByPanel.delete(this);
    try {
      const reply = await fetchData();
      if (attempt === this.#latestAttempt) this.show(render(reply));
    } catch (error) {
      if (attempt === this.#latestAttempt) this.#showError(error, attempt);
    }
  }

  show(...content) {
    this.#latestAttempt = null;
    this.element.ariaBusy = null;
    retriesByPanel.delete(this);
    replaceContent(this.element, content);
  }

  #showError(error, retry) {
    const element = renderEmptyState("Could not load", error.message);
    element.classList.add("failed");
    element.append(createElement("button", { onclick: retry, "data-key": "retry" }, "Try again"));
    this.show(element);
    retriesByPanel.set(this, retry);
  }
}

/** Called when the service is reachable again. */
export function retryFailedPanels() {
  for (const retry of [...retriesByPanel.values()]) retry();
}

/** Explains why a panel is empty, with an optional `command` that would fill it. */
export const renderEmptyState = (title, text, command) =>
  createElement(
    "div",
    { class: "empty-state" },
    createElement("h4", {}, title),
    createElement("p", {}, text),
    command && createElement("code", {}, command),
  );

export const renderNotes = (notes) => notes.map((note) => createElement("p", { class: "note" }, note));
