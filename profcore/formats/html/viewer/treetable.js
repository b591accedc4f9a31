// The call tree as rows.

const INDENT = 13;
const MOST_ROWS_OPENED = 40;
const ROOM_FOR_A_NAME = 240;

class TreeTable extends Table {
  #open = new Set();
  /** What the user opened and closed, by branch id and in order, to be done again in a new tree. */
  #toggled = new Map();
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
      "*": withSelected((branch) => {
        const last = this.#openHottest(branch, Infinity);
        if (last !== branch) this.#toggle(last.parent, true);
      }),
    });
    this.list.element.addEventListener("scroll", () => this.#reindent());
    new ResizeObserver(() => this.tree && !element.hidden && this.#reindent()).observe(element);
  }

  show(tree) {
    const total = (branch) => branch.total;
    // The self time of native code is in that of the Python function above it too.
    const tone = (branch) => (branch.func.kind === "python" ? "" : "muted");
    this.showColumns(
      this.app.comparison
        ? [
            this.weightColumn("Before", (branch) => branch.before, { kind: "side" }),
            this.weightColumn("After", total),
            this.changeColumn("Change", (branch) => branch),
          ]
        : [
            this.weightColumn("Total", total),
            this.shareColumn(total),
            this.weightColumn("Self", (branch) => branch.self.total, { tone }),
            ...this.stateColumns((branch) => branch),
          ],
    );
    if (tree !== this.tree) {
      this.tree = tree;
      this.#open = new Set();
      if (!tree.inverted) this.#openHottest(tree.root, MOST_ROWS_OPENED);
      else if (tree.firstDepth > 1) this.#open.add(tree.root.children[0]);
      for (const { place, open, below } of this.#toggled.values()) {
        this.#setOpen(tree.find(place), open);
        // Plumbing may now stand between a row and those that it showed.
        for (const each of below) this.#setOpen(tree.find(each)?.parent, true);
      }
    }
    this.#flatten();
    this.showSelection();
  }

  showSelection() {
    const branch = this.app.selectedBranch(this.tree.root);
    if (branch?.parent && !this.items.includes(branch)) {
      this.#setOpen(branch.parent, true);
      this.#flatten();
    }
    this.mark(branch);
  }

  /** Forgets which rows were opened. */
  reset() {
    this.#toggled.clear();
    this.tree = null;
    this.list.scrollTo(0);
  }

  select(branch) {
    this.app.selectBranch(branch);
  }

  click(branch, event) {
    this.select(branch);
    // A double click on a name selects its text.
    const isDouble = event.detail === 2 && !event.target.matches(".label");
    if (isDouble || event.target.matches(".twisty")) this.#toggle(branch);
  }

  decorate(row, name, branch) {
    row.setAttribute("aria-level", branch.depth);
    if (branch.children.length) row.setAttribute("aria-expanded", this.#open.has(branch));
    const indent = Math.max(0, branch.depth - 1 - this.#shift) * INDENT;
    name.prepend(el("span.twisty", { style: { "--indent": `${indent}px` } }));
  }

  #toggle(branch, open = !this.#open.has(branch)) {
    if (!branch.children.length) return;
    this.#toggled.delete(branch.id);
    const shown = open ? branch.children.slice(0, MOST_ROWS_OPENED) : [];
    const [place, ...below] = [branch, ...shown].map((each) => this.tree.placeOf(each));
    this.#toggled.set(branch.id, { place, open, below });
    this.#setOpen(branch, open);
    this.#flatten();
  }

  #setOpen(branch, open) {
    if (!open) this.#open.delete(branch);
    else for (const each of branch?.lineage ?? []) this.#open.add(each);
  }

  /** Gives the branch at which it stopped. */
  #openHottest(branch, levels) {
    for (; branch.children.length && levels-- > 0; branch = branch.children[0])
      this.#open.add(branch);
    return branch;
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
    const [least, most] = [Math.min(...depths), Math.max(...depths)];
    const width = this.element.querySelector(".head .name").clientWidth;
    const room = Math.max(width - ROOM_FOR_A_NAME, width / 4);
    const shift = clamp(most - Math.floor(room / INDENT), 0, least);
    // If that is not enough, the steps get smaller.
    this.element.style.setProperty("--squeeze", clamp(room / INDENT / (most - shift), 0, 1));
    if (shift === this.#shift) return;
    this.#shift = shift;
    this.list.show();
  }
}
