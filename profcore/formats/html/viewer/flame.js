// The flame graph, with its root on top. Only the rows in sight are laid out and drawn.

const FLAME_ROW = 20;
const FLAME_MARGIN = 6;
const NARROWEST_BOX = 0.5;
const ROWS_AHEAD = 100;
const ROWS_BELOW_ZOOM = 4;
const KINDS = {
  python: "Python",
  native: "Native",
  interpreter: "Interpreter",
  kernel: "Kernel",
  note: "Note",
};

/** Each way up has a zoom of its own. */
const zoomKey = (view) => (view.inverted ? "invertedZoom" : "zoom");

class FlameGraph {
  #canvas = el("canvas");
  #spacer = el("div");
  /** Boxes `{branch, x, width}` by depth. */
  #rows = [];
  #hovered = null;
  #widths = new Map();
  tree = null;
  zoomed = null;
  selected = null;

  constructor(element, app) {
    Object.assign(this, { element, app });
    this.#spacer.append(this.#canvas);
    element.append(this.#spacer);
    new ResizeObserver(() => this.tree && this.#layOut()).observe(element);
    element.onscroll = () => this.draw();
    element.onmousemove = (event) => this.#hover(event);
    element.onmouseleave = () => this.#hover(null);
    this.#canvas.onclick = (event) => app.selectBranch(this.#branchAt(event));
    this.#canvas.ondblclick = (event) => this.#zoom(this.#branchAt(event) ?? this.tree.root);
    const move = (next) => () => this.#moveTo(this.selected ? next(this.selected) : this.zoomed);
    onKeys(element, {
      ArrowDown: move((branch) => this.#childBelow(branch)),
      ArrowUp: move((branch) => branch.parent),
      ArrowLeft: move((branch) => this.#beside(branch, -1)),
      ArrowRight: move((branch) => this.#beside(branch, 1)),
      Home: () => this.#moveTo(this.tree.root),
      Enter: () => this.selected && this.#zoom(this.selected),
    });
  }

  show(tree) {
    const { view } = this.app;
    const place = view[zoomKey(view)];
    const zoomed = place ? tree.nearest(place) : tree.root;
    const moved = zoomed.parent && zoomed.id !== this.zoomed?.id;
    Object.assign(this, { tree, zoomed });
    this.#hover(null);
    this.#layOut();
    if (moved) this.#scrollTo(zoomed, ROWS_BELOW_ZOOM);
    this.showSelection();
  }

  showSelection() {
    const before = this.selected;
    this.selected = this.app.selectedBranch(this.zoomed);
    if (this.selected && this.selected.id !== before?.id) this.#scrollTo(this.selected);
    this.draw();
  }

  /** Changes the zoom if the selected function is not in sight. */
  reveal() {
    if (!this.selected) this.app.change({ zoom: null, invertedZoom: null }, AMEND);
    if (!this.selected) return;
    this.#bringIntoZoom(this.selected);
    this.#scrollTo(this.selected);
  }

  #zoom(branch, step) {
    const place = branch.parent && this.tree.placeOf(branch);
    // An inverted zoom is of a part of the upright one, and ends with it.
    this.app.change({ invertedZoom: null, [zoomKey(this.app.view)]: place }, step);
  }

  #bringIntoZoom(branch) {
    this.#layOutTo(branch.depth);
    if (this.#boxOf(branch)) return;
    this.#zoom(branch.size * 500 > this.tree.root.size ? this.tree.root : branch.parent, AMEND);
  }

  #moveTo(branch) {
    if (!branch) return;
    this.#bringIntoZoom(branch);
    this.app.selectBranch(branch);
  }

  #scrollTo(branch, rowsBelow = 2) {
    this.#layOutTo(branch.depth + ROWS_AHEAD);
    if (!this.#boxOf(branch)) return;
    const top = branch.depth * FLAME_ROW;
    const { scrollTop, clientHeight } = this.element;
    const lowest = Math.min(top, top + (rowsBelow + 1) * FLAME_ROW - clientHeight);
    this.element.scrollTop = clamp(scrollTop, lowest, top);
  }

  #boxOf(branch) {
    return this.#rows[branch.depth]?.find((box) => box.branch === branch);
  }

  #childBelow(branch) {
    return branch.depth < this.zoomed.depth
      ? this.#rows[branch.depth + 1][0].branch
      : branch.children[0];
  }

  #beside(branch, step) {
    const row = this.#rows[branch.depth] ?? [];
    return row[row.indexOf(this.#boxOf(branch)) + step]?.branch;
  }

  #layOut() {
    const width = this.element.clientWidth - 2 * FLAME_MARGIN;
    this.#rows = [];
    for (let branch = this.zoomed; branch; branch = branch.parent)
      this.#rows.push([{ branch, x: FLAME_MARGIN, width }]);
    this.#rows.reverse();
    this.scale = width / (this.zoomed.size || 1);
    this.draw();
  }

  #layOutTo(depth) {
    const rows = this.#rows;
    while (rows.length <= depth && rows.at(-1).length) {
      const row = [];
      for (const box of rows.at(-1)) {
        let { x } = box;
        for (const child of box.branch.children) {
          const width = child.size * this.scale;
          if (width >= NARROWEST_BOX) row.push({ branch: child, x, width });
          else {
            // Were they only left out, their weight would look like the caller's own.
            box.narrow ??= { x, width: 0, count: 0 };
            box.narrow.width += width;
            box.narrow.count++;
          }
          x += width;
        }
      }
      rows.push(row);
    }
    const depths = rows.at(-1).length ? this.tree.maxDepth + 2 : rows.length;
    this.#spacer.style.height = `${Math.max(this.element.clientHeight, depths * FLAME_ROW + FLAME_MARGIN)}px`;
  }

  draw() {
    const { element } = this;
    if (element.hidden || !this.tree) return;
    const rowsInSight = Math.ceil(element.clientHeight / FLAME_ROW) + 1;
    this.#layOutTo(Math.floor(element.scrollTop / FLAME_ROW) + rowsInSight + ROWS_AHEAD);
    const first = Math.floor(element.scrollTop / FLAME_ROW) - 1;
    const context = sizedContext(this.#canvas, element.clientWidth, element.clientHeight);
    const colours = themeValues(
      ...Object.keys(KINDS),
      ...STATES,
      "group",
      "grew",
      "shrank",
      "text",
      "ink",
      "still",
      "sans",
    );
    context.font = `11.5px ${colours.sans}`;
    context.textBaseline = "middle";
    context.textRendering = "optimizeSpeed"; // No ligatures.
    for (const row of this.#rows.slice(Math.max(0, first), first + rowsInSight + 1)) {
      for (const box of row) {
        this.#drawBox(context, colours, box);
        if (box.narrow?.width > 1) this.#drawNarrow(context, colours, box);
      }
    }
  }

  #topOf(depth) {
    return FLAME_MARGIN + depth * FLAME_ROW - Math.round(this.element.scrollTop);
  }

  #drawNarrow(context, colours, { branch, narrow }) {
    const y = this.#topOf(branch.depth + 1);
    context.globalAlpha = 0.7;
    context.fillStyle = colours.group;
    context.fillRect(narrow.x, y, narrow.width - 1, FLAME_ROW - 1);
    const label = `${formatCount(narrow.count)} too narrow to draw`;
    if (narrow.width < 24 || this.#measure(context, label) > narrow.width - 9) return;
    context.fillStyle = colours.text;
    context.fillText(label, narrow.x + 5, y + FLAME_ROW / 2);
  }

  #drawBox(context, colours, { branch, x, width }) {
    const { search, comparison } = this.app;
    const y = this.#topOf(branch.depth);
    const left = Math.round(x);
    const span = Math.max(1, Math.round(x + width) - left - (width > 3 ? 1 : 0));
    const height = FLAME_ROW - 1;
    const outline = () => (
      context.beginPath(),
      context.roundRect(left, y, span, height, span > 6 ? 2.5 : 0)
    );
    const paint = (colour, opacity) => {
      context.fillStyle = colour;
      context.globalAlpha = opacity;
      context.fill();
    };
    const faded = search ? !search.has(branch.func) : branch.depth < this.zoomed.depth;
    const opacity = faded ? 0.28 : 1;

    outline();
    if (comparison) {
      paint(colours.group, opacity);
      const trend = this.app.trend(branch);
      if (trend)
        paint(colours[trend], opacity * (0.3 + (0.7 * Math.abs(branch.change)) / branch.size));
    } else {
      // Neighbours of one kind are easier to tell apart in slightly different shades.
      paint(colours[branch.func.kind], opacity * (1 - 0.06 * ((branch.func.index ?? 0) % 4)));
      let right = left + span;
      for (const state of ["waiting", "gil"]) {
        if (!branch[state]) continue;
        const length = (span * branch[state]) / branch.size;
        right -= length;
        context.fillStyle = colours.still;
        context.globalAlpha = branch.func.kind === "group" ? 0 : opacity * 0.65;
        context.fillRect(right, y, length, height);
        context.fillStyle = colours[state];
        context.globalAlpha = opacity;
        context.fillRect(right, y + height - 3, length, 3);
      }
    }
    if (branch === this.#hovered) paint(colours.text, 0.12);
    if (branch === this.selected) {
      context.globalAlpha = 1;
      context.strokeStyle = colours.text;
      context.lineWidth = 1.5;
      context.stroke();
    }
    if (span < 24) return;
    const name = this.#fit(context, branch.func, span - 9);
    context.fillStyle =
      faded || comparison || branch.func.kind === "group" ? colours.text : colours.ink;
    context.globalAlpha = faded ? 0.55 : 1;
    context.fillText(name, left + 5, y + height / 2 + 0.5);

    if (comparison && !branch.change) return;
    const figure = comparison
      ? signed(branch.change, this.app.format)
      : this.app.format(branch.total);
    const after = 13 + this.#measure(context, name);
    if (after + this.#measure(context, figure) + 5 > span) return;
    context.globalAlpha *= 0.7;
    context.fillText(figure, left + after, y + height / 2 + 0.5);
  }

  #measure(context, text) {
    if (!this.#widths.has(text)) this.#widths.set(text, context.measureText(text).width);
    return this.#widths.get(text);
  }

  #fit(context, { name, tag, kind }, room) {
    const forName = tag ? room - this.#measure(context, ` (${tag})`) : room;
    const short = this.#shorten(context, name, kind, forName);
    if (short) return withTag({ name: short, tag });
    // The file of a <module> says more than its name.
    return tag ? this.#shorten(context, isAnonymous(name) ? tag : name, null, room) : "";
  }

  #shorten(context, text, kind, room) {
    const whole = this.#measure(context, text);
    if (whole <= room) return text;
    // A method's name says more than the start of its class's or its namespace's.
    const separator = kind === "python" ? "." : "::";
    const parts = text.split(separator);
    for (let first = 1; first < parts.length; first++) {
      const ending = `…${parts.slice(first).join(separator)}`;
      if (this.#measure(context, ending) <= room) return ending;
    }
    const letters = [...text];
    for (let count = Math.floor((letters.length * room) / whole); count > 1; count--) {
      const cut = `${letters.slice(0, count).join("")}…`;
      if (this.#measure(context, cut) <= room) return cut;
    }
    return "";
  }

  #branchAt(event) {
    const { left, top } = this.element.getBoundingClientRect();
    const x = event.clientX - left;
    const depth = Math.floor(
      (event.clientY - top + this.element.scrollTop - FLAME_MARGIN) / FLAME_ROW,
    );
    return this.#rows[depth]?.find((box) => x >= box.x && x < box.x + box.width)?.branch ?? null;
  }

  #hover(event) {
    const branch = event && this.#branchAt(event);
    if (branch)
      showTooltip(
        event,
        heading(branch.func),
        figures(this.app, branch, branch.func.kind !== "group" && branch.self),
      );
    else hideTooltip();
    if (branch === this.#hovered) return;
    this.#hovered = branch;
    this.#canvas.style.cursor = branch ? "pointer" : "";
    this.draw();
  }
}
