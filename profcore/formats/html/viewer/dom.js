// Building the page. Text only ever enters it as text nodes and attribute values, never as markup.

const byId = (id) => document.getElementById(id);

/** `el("b.muted", {title: "…", onclick}, "text", child)`. Null and false are left out. */
function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    // As a property, a handler that happened to return false would cancel its event.
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style")
      Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

function fill(element, ...children) {
  element.replaceChildren(
    ...children.flat(Infinity).filter((child) => child != null && child !== false),
  );
  return element;
}

const swatch = (colour) => el("span.swatch", { style: { background: `var(--${colour})` } });
/** A name, and the tag that tells it from its namesakes. Where room is short, the name is cut. */
const taggedName = ({ name, tag }) => [
  el("span.label.clip", {}, name),
  tag ? [" ", el("span.tag.muted.clip", {}, tag)] : null,
];
const themeValue = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const themeValues = (...names) => Object.fromEntries(names.map((name) => [name, themeValue(name)]));
const announce = (text) => fill(byId("announcement"), text);

/** Runs the handler that is named after the pressed key, unless that handler returns false. */
function onKeys(element, handlers) {
  element.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(handlers, event.key))
      return;
    if (handlers[event.key](event) === false) return;
    event.preventDefault();
    event.stopPropagation();
  });
}

/** Sizes a canvas for this screen, and returns a context that draws in CSS pixels. */
function sizedContext(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

function showTooltip(event, ...content) {
  const tooltip = fill(byId("tooltip"), ...content);
  tooltip.hidden = false;
  const below = event.clientY + 18;
  const top =
    below + tooltip.offsetHeight < innerHeight ? below : event.clientY - tooltip.offsetHeight - 10;
  tooltip.style.left = `${clamp(event.clientX + 12, 4, innerWidth - tooltip.offsetWidth - 8)}px`;
  tooltip.style.top = `${Math.max(4, top)}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}

/** A list of rows of one height, of which only those in sight exist. */
class VirtualList {
  #items = [];
  #rows = new Map();
  #content = el("div");

  constructor(element, rowHeight, renderRow) {
    Object.assign(this, { element, rowHeight, renderRow });
    element.classList.add("virtual");
    element.append(this.#content);
    element.addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe(element);
  }

  show(items = this.#items) {
    this.#items = items;
    this.#rows.clear();
    this.#content.replaceChildren();
    this.#content.style.height = `${items.length * this.rowHeight}px`;
    this.#draw();
  }

  /** Brings `count` rows into sight, or as many of the first as fit. */
  scrollTo(index, count = 1) {
    const top = index * this.rowHeight;
    const { scrollTop, clientHeight } = this.element;
    const lowest = Math.min(top, top + count * this.rowHeight - clientHeight);
    this.element.scrollTop = clamp(scrollTop, lowest, top);
    this.#draw();
  }

  /** Visits the elements that exist, each with its item. */
  eachRow(visit) {
    for (const [index, row] of this.#rows) visit(row, this.#items[index]);
  }

  #draw() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, Math.floor(scrollTop / this.rowHeight) - 2);
    const end = Math.min(
      this.#items.length,
      Math.ceil((scrollTop + clientHeight) / this.rowHeight) + 2,
    );
    for (const [index, row] of this.#rows) {
      if (index >= first && index < end) continue;
      row.remove();
      this.#rows.delete(index);
    }
    for (let index = end - 1; index >= first; index--) {
      if (this.#rows.has(index)) continue;
      const row = this.renderRow(this.#items[index], index);
      row.style.top = `${index * this.rowHeight}px`;
      row.style.height = `${this.rowHeight}px`;
      this.#content.insertBefore(row, this.#rows.get(index + 1) ?? null);
      this.#rows.set(index, row);
    }
  }
}

/** Makes `handle` set the width or height of `panel`, which grows in `direction` (1 or -1). */
function makeSplitter(handle, panel, property, direction) {
  const across = property === "width";
  const position = (event) => (across ? event.clientX : event.clientY);
  const size = () => (across ? panel.offsetWidth : panel.offsetHeight);
  const resize = (pixels) => {
    const most = 0.7 * (across ? innerWidth : innerHeight);
    panel.style.setProperty(property, `${clamp(pixels, across ? 200 : 26, most)}px`);
  };
  handle.onpointerdown = (down) => {
    const before = size();
    down.preventDefault();
    handle.setPointerCapture(down.pointerId);
    handle.onpointermove = (move) => resize(before + direction * (position(move) - position(down)));
    handle.onlostpointercapture = () => (handle.onpointermove = null);
  };
  const step = (pixels) => () => resize(size() + direction * pixels);
  const [back, forth] = across ? ["ArrowLeft", "ArrowRight"] : ["ArrowUp", "ArrowDown"];
  onKeys(handle, { [back]: step(-52), [forth]: step(52) });
}
