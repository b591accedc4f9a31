// The state of the page, and what must be computed and drawn again when a part of it changes.

class App {
  view = {};
  /** What the search finds, or null without one. */
  search = null;
  #calls = new Map();
  /** The trees of the selection that have been needed so far. */
  #trees = {};
  #byThread = null;

  constructor(profile) {
    this.profile = profile;
    this.comparison = Boolean(profile.baseline);
    const unset = ["window", "range", "span", "group", "zoom", "invertedZoom", "selected", "sort"];
    /** The first view. `span` is the zoom of the timeline, and places are as in CallTree. */
    this.start = {
      ...Object.fromEntries([...unset, ...Object.keys(profile.facets)].map((key) => [key, null])),
      series: profile.series.find(({ time }) => time.length) ?? profile.series[0],
      idle: false,
      plumbing: false,
      inverted: false,
      search: "",
      tab: "flame",
      list: "python",
    };
    this.address = new Address(this);
    this.filters = new Filters(this);
    this.timeline = new Timeline(byId("timeline"), this);
    this.panes = {
      flame: new FlameGraph(byId("flame"), this),
      tree: new TreeTable(byId("tree"), this),
      functions: new FunctionTable(byId("functions"), this),
    };
    showHeaderAndFooter(profile);
    connectControls(this);
    this.change(this.address.read(), AMEND);
  }

  get format() {
    return this.view.series.format;
  }

  /** "grew" or "shrank", or null for a change that sampling noise could explain. */
  trend(tally) {
    if (Math.abs(tally.change) <= this.profile.noise.deviations * Math.sqrt(tally.variance))
      return null;
    return tally.change > 0 ? "grew" : "shrank";
  }

  get pane() {
    return this.panes[this.view.tab];
  }

  get uprightTree() {
    return (this.#trees.upright ??= new CallTree(this.calls, this.selection, false));
  }

  /** The threads of two runs have only their names in common. */
  get selectionByThread() {
    const { profile, calls, view, rows } = this;
    const threadOf = ({ thread }) => (this.comparison ? thread.name : thread);
    return (this.#byThread ??= new Selection(profile, calls, view, rows, threadOf));
  }

  get selectedFunction() {
    return this.profile.functionsByKey.get(this.view.selected?.key) ?? null;
  }

  /** The selected place in the tree of `top`, or else its function's largest, best below `top`. */
  selectedBranch(top) {
    const func = this.selectedFunction;
    const exact = this.view.selected && top.tree.find(this.view.selected);
    if (exact || !func || !this.hotspots.rows[func.index].total.size) return exact;
    return largestOf(func, top) ?? (top.parent && largestOf(func, top.tree.root));
  }

  /** `step` is as in Address.record(). */
  change(changes, step) {
    const { profile, view } = this;
    const changed = new Set(Object.keys(changes).filter((key) => changes[key] !== view[key]));
    const any = (...keys) => keys.some((key) => changed.has(key));
    if (!changed.size) return;
    Object.assign(view, changes);

    const rowsChanged = any("series", "window", ...Object.keys(profile.facets));
    const selectionChanged = rowsChanged || any("range", "group", "idle", "plumbing");
    if (!this.#calls.has(view.plumbing))
      this.#calls.set(view.plumbing, new Calls(profile, view.plumbing));
    this.calls = this.#calls.get(view.plumbing);
    if (rowsChanged) this.rows = selectRows(profile, view);
    if (selectionChanged) this.#select();
    if (selectionChanged || any("search"))
      this.search = view.search.trim() ? new Search(view.search.trim(), this) : null;
    if (any("search", "inverted")) this.#trees.matching = null;
    if (any("zoom")) this.#trees.zoomed = null;

    const paneHadFocus = byId("panes").contains(document.activeElement);
    showControls(this);
    if (changed.size === 1 && any("selected")) this.pane.showSelection();
    else {
      this.#showBars();
      byId("timeline").hidden = byId("timeline-splitter").hidden =
        this.comparison || !view.series.time.length;
      if (!this.comparison && (rowsChanged || any("plumbing"))) this.timeline.show(this.rows);
      else if (any("span")) this.timeline.draw();
      else this.timeline.showRange(view.range);
      if (any("series", ...WHO)) this.timeline.revealChosen();
      this.pane.show(view.tab === "functions" ? this.hotspots : this.#tree());
      showNotice(this);
      if (any("tab") && paneHadFocus) this.focusPane();
    }
    if (selectionChanged || any("selected") || view.selected?.key === "") showDetails(this);
    this.address.record(step);
  }

  reset() {
    this.panes.tree.reset();
    this.change(this.start);
    this.timeline.reset();
    this.pane.element.scrollTop = 0;
    this.focusPane();
  }

  selectBranch(branch) {
    this.change({ selected: branch ? branch.tree.placeOf(branch) : null }, AMEND);
    if (branch) this.#announce(branch);
  }

  revealFunction(func) {
    this.change({ selected: { key: func.key } });
    this.pane.reveal?.();
    if (this.pane.selected instanceof Branch) this.#announce(this.pane.selected);
    this.focusPane();
  }

  focusPane() {
    this.pane.element.focus();
  }

  redraw() {
    this.panes.flame.draw();
    if (!this.comparison) this.timeline.draw();
  }

  #announce(branch) {
    const change = this.comparison
      ? signed(branch.change, this.format)
      : formatShare(branch.total, this.selection.total);
    announce(`${withTag(branch.func)}, ${this.format(branch.total)}, ${change}`);
  }

  #select() {
    const { profile, calls, view, rows } = this;
    const selection = (this.selection = new Selection(profile, calls, view, rows));
    this.hotspots = new Hotspots(profile, calls, selection);
    this.#trees = {};
    this.#byThread = null;
    const lanes = new Set();
    for (let entry = 0; entry < selection.size; entry++) lanes.add(selection.lane(entry));
    /** The states to show apart: none when all is running time. */
    this.states =
      lanes.has(WAITING) || lanes.has(GIL) ? STATES.filter((_, lane) => lanes.has(lane)) : [];
  }

  #showBars() {
    this.filters.show();
    showSummary(this);
    showMatches(this);
    showLegend(this);
    showWhyEmpty(this);
    hideTooltip();
  }

  /** The tree of the open tab. */
  #tree() {
    const { tab, inverted, zoom } = this.view;
    const trees = this.#trees;
    const make = (...part) => new CallTree(this.calls, this.selection, inverted, ...part);
    if (tab === "tree" && this.search) return (trees.matching ??= make(this.search.entries));
    if (!inverted) return this.uprightTree;
    // What is turned upside down is what was in sight.
    const top = tab === "flame" && zoom && this.uprightTree.nearest(zoom);
    if (!top?.parent) return (trees.inverted ??= make());
    return (trees.zoomed ??= make(top.allEntries(), `Within ${withTag(top.func)}`));
  }
}

document.body.dataset.started = "";
setTheme(PREFERS_DARK.matches);
try {
  const app = new App(await readProfile(byId("profile").textContent));
  // In a notebook, taking the focus would take it from the cell that is being edited.
  if (window === top) app.pane.element.focus({ focusVisible: false, preventScroll: true });
  document.body.dataset.ready = "";
} catch (error) {
  showDamage(`, or this browser is too old (${error})`);
  throw error;
}
