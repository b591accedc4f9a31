// The call tree and the table of functions.

const TABLE_ROW = 22;
const INDENT = 13;
const MOST_ROWS_OPENED = 40;

/** Rows with columns of figures and then a name. A column is `{title, value, text, …}`. */
class Table {
  #head = el("div.head", { role: "row" });
  items = [];
  selected = null;

  constructor(element, app) {
    Object.assign(this, { element, app });
    const body = el("div", { tabindex: -1, onfocus: () => element.focus() });
    element.append(this.#head, body);
    this.list = new VirtualList(body, TABLE_ROW, (item, index) => this.#row(item, index));
    const move = (steps) => () => {
      const index = this.items.indexOf(this.selected);
      this.select(this.items[clamp(index + steps, 0, this.items.length - 1)]);
    };
    onKeys(element, {
      ArrowDown: move(1),
      ArrowUp: move(-1),
      PageDown: move(15),
      PageUp: move(-15),
      End: move(Infinity),
      Home: move(-Infinity),
      Escape: () => this.select(null),
    });
  }

  weightColumn(title, value) {
    return { title, value, text: (item) => (value(item) ? this.app.format(value(item)) : "") };
  }

  shareColumn(value) {
    const whole = this.app.selection.total;
    return {
      title: "",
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
    const titles = { running: "Running", waiting: "Waiting", gil: "GIL" };
    return this.app.states.map((state) =>
      this.weightColumn(titles[state], (item) => tallyOf(item)[state]),
    );
  }

  showColumns(columns, header = (column) => [{}, column.title]) {
    this.columns = columns;
    const cells = columns.map((column) => {
      const [attributes, content] = header(column);
      return el(
        column.share ? "span.cell.share" : "span.cell",
        { role: "columnheader", ...attributes },
        content,
      );
    });
    fill(this.#head, cells, el("span.name", { role: "columnheader" }, "Function"));
  }

  select(item) {
    this.selected = item;
    this.app.selectFunction(item?.func);
    this.list.show(this.items);
    if (!item) return this.element.removeAttribute("aria-activedescendant");
    const index = this.items.indexOf(item);
    this.list.scrollTo(index);
    this.element.setAttribute("aria-activedescendant", `${this.element.id}-${index}`);
  }

  #row(item, index) {
    const { func } = item;
    const cells = this.columns.map(({ text, share, tone }) => {
      const style = share ? { "--share": `${100 * share(item)}%` } : {};
      return el(
        `span.cell.${share ? "share" : (tone?.(item) ?? "")}`,
        { role: "gridcell", style },
        text(item),
      );
    });
    const name = el(
      this.app.matches?.has(func) ? "span.name.match" : "span.name",
      { role: "gridcell", title: func.name },
      swatch(func.kind),
      el("span.label.clip", {}, func.name),
      el("span.muted.clip", {}, func.place),
    );
    const attributes = {
      id: `${this.element.id}-${index}`,
      role: "row",
      "aria-selected": item === this.selected,
    };
    const row = el(index % 2 ? "div.row.odd" : "div.row", attributes, cells, name);
    row.onclick = (event) => this.click(item, event);
    this.decorate?.(row, name, item);
    return row;
  }

  click(item) {
    this.select(item);
  }
}

class TreeTable extends Table {
  #open = new Set();
  /** Levels of indentation that are left out, to keep the rows of a deep stack in sight. */
  #shift = 0;
  tree = null;

  constructor(element, app) {
    super(element, app);
    const withSelected = (act) => () =>
      this.selected ? act(this.selected) : this.select(this.items[0]);
    onKeys(element, {
      ArrowRight: withSelected((branch) =>
        this.#open.has(branch) ? this.select(branch.children[0] ?? branch) : this.#toggle(branch),
      ),
      ArrowLeft: withSelected((branch) =>
        this.#open.has(branch)
          ? this.#toggle(branch)
          : this.select(branch.depth > 1 ? branch.parent : branch),
      ),
      Enter: withSelected((branch) => this.#toggle(branch)),
      "*": withSelected((branch) => (this.#openHottest(branch, Infinity), this.#flatten())),
    });
    this.list.element.addEventListener("scroll", () => this.#reindent());
  }

  show(tree) {
    const total = (branch) => branch.total;
    this.showColumns(
      this.app.comparison
        ? [
            this.weightColumn("Before", (branch) => branch.before),
            this.weightColumn("After", total),
            this.changeColumn("Change", (branch) => branch),
          ]
        : [
            this.weightColumn("Total", total),
            this.shareColumn(total),
            this.weightColumn("Self", (branch) => branch.self),
            ...this.stateColumns((branch) => branch),
          ],
    );
    if (tree !== this.tree) {
      this.selected =
        this.selected && this.tree.inverted === tree.inverted
          ? tree.find(this.selected.path)
          : null;
      this.tree = tree;
      this.#open = new Set();
      if (!tree.inverted) this.#openHottest(tree.root, MOST_ROWS_OPENED);
      else if (tree.firstDepth > 1) this.#open.add(tree.root.children[0]);
      this.#openAbove(this.selected);
    }
    this.#flatten();
  }

  reveal(func) {
    const branch = this.tree.largest(func);
    if (!branch) return;
    this.#openAbove(branch);
    this.#flatten();
    this.select(branch);
  }

  click(branch, event) {
    if (event.target.matches(".twisty") || event.detail === 2) this.#toggle(branch);
    this.select(branch);
  }

  decorate(row, name, branch) {
    row.setAttribute("aria-level", branch.depth);
    if (branch.children.length) row.setAttribute("aria-expanded", this.#open.has(branch));
    const indent = Math.max(0, branch.depth - 1 - this.#shift) * INDENT;
    name.prepend(el("span.twisty", { style: { "margin-left": `${indent}px` } }));
  }

  #toggle(branch) {
    if (!this.#open.delete(branch) && branch.children.length) this.#open.add(branch);
    this.#flatten();
  }

  #openAbove(branch) {
    for (let above = branch?.parent; above; above = above.parent) this.#open.add(above);
  }

  #openHottest(branch, levels) {
    for (; branch.children.length && levels-- > 0; branch = branch.children[0])
      this.#open.add(branch);
  }

  #flatten() {
    this.items = [];
    for (const pending = this.tree.root.children.toReversed(); pending.length;) {
      const branch = pending.pop();
      this.items.push(branch);
      if (this.#open.has(branch))
        for (const child of branch.children.toReversed()) pending.push(child);
    }
    this.list.show(this.items);
    this.#reindent();
  }

  #reindent() {
    const { scrollTop, clientHeight } = this.list.element;
    const inSight = this.items.slice(
      Math.floor(scrollTop / TABLE_ROW),
      Math.ceil((scrollTop + clientHeight) / TABLE_ROW),
    );
    const depths = inSight.map((branch) => branch.depth - 1);
    const room = this.element.querySelector(".head .name").clientWidth - 240;
    const shift = clamp(Math.max(...depths) - Math.floor(room / INDENT), 0, Math.min(...depths));
    if (shift === this.#shift) return;
    this.#shift = shift;
    this.list.show();
  }
}

class FunctionTable extends Table {
  #sortedBy = null;

  show(hotspots) {
    const self = (row) => row.self.total;
    const total = (row) => row.total.total;
    const columns = this.app.comparison
      ? [
          this.changeColumn("Self change", (row) => row.self),
          this.weightColumn("Before", (row) => row.total.before),
          this.weightColumn("After", total),
          this.changeColumn("Change", (row) => row.total),
        ]
      : [
          this.weightColumn("Self", self),
          this.shareColumn(self),
          this.weightColumn("Total", total),
          this.shareColumn(total),
          ...this.stateColumns((row) => row.total),
        ];
    const order = columns.find((column) => column.title === this.#sortedBy) ?? columns[0];
    const sortBy = (column) => {
      this.#sortedBy = column.title;
      this.show(hotspots);
      this.list.scrollTo(0);
      this.element.focus();
    };
    this.showColumns(columns, (column) => [
      { "aria-sort": column === order ? "descending" : null },
      column.value &&
        el(
          "button",
          {
            onclick: () => sortBy(column),
            onkeydown: (event) => event.key === "Enter" && event.stopPropagation(),
          },
          column.title,
        ),
    ]);
    const { matches } = this.app;
    this.items = hotspots.sampled.filter((row) => !matches || matches.has(row.func));
    this.items.sort((a, b) => order.value(b) - order.value(a) || b.total.size - a.total.size);
    this.selected = this.items.find((row) => row.func === this.app.selectedFunction) ?? null;
    this.list.show(this.items);
  }

  reveal(func) {
    const row = this.items.find((item) => item.func === func);
    if (row) this.select(row);
  }
}
