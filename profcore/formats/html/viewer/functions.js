// The table of functions. As in the text report, Python and native code have a list each, because
// a Python function's self time includes that of the native code that it calls.

const LISTS = { python: "Python", native: "Native" };
/** The titles of the columns that can be sorted by, besides the first. */
const SORTS = [
  "Total",
  "Total before",
  "Total after",
  "Total change",
  ...Object.values(STATE_TITLES),
];
const listOf = (func) => (func.kind === "python" ? "python" : "native");

class FunctionTable extends Table {
  show(hotspots) {
    const { app } = this;
    const { view, search } = app;
    const columns = this.#columns();
    const order =
      columns.find((column) => column.value && column.title === view.sort) ?? columns[0];
    const found = hotspots.sampled.filter((row) => !search || search.has(row.func));
    const lists = groupBy(found, (row) => listOf(row.func));
    const listed = lists.has(view.list) ? view.list : ([...lists.keys()][0] ?? view.list);

    const button = (changes, attributes, ...content) => {
      const onclick = () => {
        app.change(changes, AMEND);
        this.list.scrollTo(0);
        this.element.focus();
      };
      return el("button", { onclick, ...attributes }, content);
    };
    const listButton = ([list, title]) =>
      button(
        { list },
        {
          "data-list": list,
          "aria-pressed": list === listed,
          disabled: lists.has(list) ? null : "",
        },
        `${title} `,
        el("span.muted", {}, formatCount(lists.get(list)?.length ?? 0)),
      );
    this.showColumns(columns, Object.entries(LISTS).map(listButton), (column) => [
      { "aria-sort": column === order ? "descending" : null },
      column.value &&
        button({ sort: column === columns[0] ? null : column.title }, {}, column.title),
    ]);
    this.items = lists.get(listed) ?? [];
    this.items.sort((a, b) => order.value(b) - order.value(a) || b.total.size - a.total.size);
    this.list.show(this.items);
    this.showSelection();
  }

  showSelection() {
    this.mark(this.items.find((row) => row.func === this.app.selectedFunction) ?? null);
  }

  /** Turns to the list that has the selected function. */
  reveal() {
    this.app.change({ list: listOf(this.app.selectedFunction) }, AMEND);
  }

  select(row) {
    this.app.change({ selected: { key: row.func.key } }, AMEND);
  }

  #columns() {
    const self = (row) => row.self.total;
    const total = (row) => row.total.total;
    return this.app.comparison
      ? [
          this.changeColumn("Self change", (row) => row.self),
          this.weightColumn("Total before", (row) => row.total.before, { kind: "side" }),
          this.weightColumn("Total after", total, { kind: "side" }),
          this.changeColumn("Total change", (row) => row.total),
        ]
      : [
          this.weightColumn("Self", self),
          this.shareColumn(self),
          this.weightColumn("Total", total),
          this.shareColumn(total),
          ...this.stateColumns((row) => row.total),
        ];
  }
}
