// DOM construction. Children are nodes or plain text, never markup, so a shop's titles cannot become HTML.

export const getElement = (id) => document.getElementById(id);

/** In `attributes`, a name that starts with `on` adds an event listener, and `--name` sets a CSS variable. */
export const createElement = (tag, attributes, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const createSvgElement = (tag, attributes, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...flattenChildren(children));
  return element;
}

const flattenChildren = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

/**
 * Replaces an element's children. Focus stays on the control with the same
 * `data-key`, or moves to the first if that one is gone.
 */
export function replaceContent(element, ...children) {
  const key = element.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  element.replaceChildren(...flattenChildren(children));
  if (key === undefined) return;
  const controls = [...element.querySelectorAll("[data-key]")];
  (controls.find((control) => control.dataset.key === key) ?? controls[0])?.focus({ preventScroll: true });
}

/** Returns an SVG whose content is `render(width, height)`, called on each resize so that text is never scaled. */
export function createResponsiveSvg(className, label, render) {
  const canvas = createSvgElement("svg", { role: "img", "aria-label": label });
  const container = createElement("div", { class: `chart ${className}` }, canvas);
  new ResizeObserver(([{ contentRect }]) => {
    if (contentRect.width) replaceContent(canvas, render(contentRect.width, contentRect.height));
  }).observe(container);
  return container;
}

export function createSelect(label, options, selected, onSelect) {
  const control = createElement(
    "select",
    { "data-key": label, onchange: () => onSelect(control.value) },
    options.map((option) => new Option(option, option, false, option === selected)),
  );
  return createElement("label", {}, createElement("span", {}, label), control);
}

export const createMeter = (fraction) => createElement("span", { class: "meter", "--fraction": fraction });

export function createTable(className, headings, rows) {
  const headerRow = createElement(
    "tr",
    {},
    headings.map((heading) => createElement("th", { scope: "col" }, heading)),
  );
  return createElement(
    "table",
    { class: className },
    createElement("thead", {}, headerRow),
    createElement("tbody", {}, rows),
  );
}

export const createRow = (heading, cells, attributes = {}) =>
  createElement(
    "tr",
    attributes,
    createElement("th", { scope: "row" }, heading),
    cells.map((cell) => createElement("td", {}, cell)),
  );

/** Wraps `callback` so that it is skipped when its argument equals the previous one. */
export function callOnChange(callback) {
  let previousJson;
  return (value) => {
    const json = JSON.stringify(value);
    if (json === previousJson) return;
    previousJson = json;
    callback(value);
  };
}
