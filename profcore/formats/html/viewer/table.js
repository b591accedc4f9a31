// What the call tree and the table of functions share.

const TABLE_ROW = 22;
const STATE_TITLES = { running: "Running", waiting: "Waiting", gil: "GIL" };

/**
 * Rows with a name and then columns of figures. A column is `{title, value, text, …}`, and its
 * `kind` decides how soon a narrow page leaves it out.
 */
class Table {
  #head = el("div.head", { role: "row" });
  items = [];
  selected = null;

  constructor(element, app) {
    Object.assign(this, { element, app });
    const body = el("div", { tabindex: -1, onclick: () => element.focus() });
    element.append(this.#head, body);
    this.list = new VirtualList(body, TABLE_ROW, (item, index) => this.#row(item, index));
    const move = (steps) => () => {
      const index = this.items.indexOf(this.selected);
      const item = this.items[clamp(index + steps, 0, this.items.length - 1)];
      if (item) this.select(item);
    };
    onKeys(element, {
      ArrowDown: move(1),
      ArrowUp: move(-1),
      PageDown: move(15),
      PageUp: move(-15),
      End: move(Infinity),
      Home: move(-Infinity),
    });
  }

  weightColumn(title, value, more = {}) {
    const text = (item) => (value(item) ? this.app.format(value(item)) : "");
    return { title, value, text, ...more };
  }

  shareColumn(value) {
    const whole = this.app.selection.total;
    return {
      title: "",
      kind: "share",
      share: (item) => value(item) / whole,
      text: (item) => (value(item) ? formatShare(value(item), whole) : ""),
    };
  }

  changeColumn(title, tallyOf) {
    return {
      title,
      value: (item) => Math.abs(tallyOf(item).change),
      text: (item) => (tallyOf(item).change ? signed(tallyOf(item).change, this.app.format) : ""),
      tone: (item) => this.app.trend(tallyOf(item)) ?? "muted",
    };
  }

  stateColumns(tallyOf) {
    return this.app.states.map((state) =>
      this.weightColumn(STATE_TITLES[state], (item) => tallyOf(item)[state], { kind: "part" }),
    );
  }

  showColumns(columns, nameHeader = "Function", header = (column) => [{}, column.title]) {
    this.columns = columns;
    const cells = columns.map((column) => {
      const [attributes, content] = header(column);
      const title = column.title.startsWith("Self") ? SELF_MEANING : null;
      const selector = `span.cell.${column.kind ?? ""}`;
      return el(selector, { role: "columnheader", title, ...attributes }, content);
    });
    fill(this.#head, el("span.name", { role: "columnheader" }, nameHeader), cells);
  }

  /** The rows stay as they are: new ones would end a selection of their text. */
  mark(item) {
    this.selected = item;
    this.list.eachRow((row, each) => row.setAttribute("aria-selected", each === item));
    const index = this.items.indexOf(item);
    if (index < 0) return this.element.removeAttribute("aria-activedescendant");
    this.list.scrollTo(index);
    this.element.setAttribute("aria-activedescendant", `${this.element.id}-${index}`);
  }

  #row(item, index) {
    const { func } = item;
    const cells = this.columns.map(({ text, share, tone, kind = "" }) => {
      const style = share ? { "--share": `${100 * share(item)}%` } : {};
      return el(`span.cell.${kind}.${tone?.(item) ?? ""}`, { role: "gridcell", style }, text(item));
    });
    const name = el(
      this.app.search?.has(func) ? "span.name.match" : "span.name",
      { role: "gridcell", title: frameText(func) },
      swatch(func.kind),
      taggedName(func),
      !func.tag && el("span.place.muted.clip", {}, func.place),
    );
    const attributes = {
      id: `${this.element.id}-${index}`,
      role: "row",
      "aria-selected": item === this.selected,
    };
    const row = el(index % 2 ? "div.row.odd" : "div.row", attributes, name, cells);
    row.onclick = (event) => this.click(item, event);
    this.decorate?.(row, name, item);
    return row;
  }

  click(item) {
    this.select(item);
  }
}
