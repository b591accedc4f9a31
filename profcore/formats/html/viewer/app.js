// The state of the page, and what must be computed and drawn again when a part of it changes.

const TABS = ["flame", "tree", "functions"];

class App {
  selectedFunction = null;
  /** The functions that the search finds, or null without a search. */
  matches = null;
  #calls = new Map();

  constructor(profile) {
    this.profile = profile;
    this.comparison = Boolean(profile.baseline);
    this.view = {};
    const filters = ["window", "range", ...Object.keys(profile.facets)];
    this.noFilters = Object.fromEntries(filters.map((key) => [key, null]));
    this.filters = new Filters(this);
    this.timeline = new Timeline(byId("timeline"), this);
    this.panes = {
      flame: new FlameGraph(byId("flame"), this),
      tree: new TreeTable(byId("tree"), this),
      functions: new FunctionTable(byId("functions"), this),
    };
    showHeaderAndFooter(profile);
    this.#listen();
    const series = profile.series.find(({ time }) => time.length) ?? profile.series[0];
    this.change({
      ...this.noFilters,
      series,
      group: null,
      idle: false,
      plumbing: false,
      inverted: false,
      search: "",
      tab: "flame",
    });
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

  describe(branch) {
    const change = this.comparison
      ? signed(branch.change, this.format)
      : formatShare(branch.total, this.selection.total);
    return `${branch.func.name}, ${this.format(branch.total)}, ${change}`;
  }

  change(changes) {
    const { profile, view } = this;
    const changed = new Set(Object.keys(changes).filter((key) => changes[key] !== view[key]));
    const any = (...keys) => keys.some((key) => changed.has(key));
    Object.assign(view, changes);

    const rowsChanged = any("series", "window", ...Object.keys(profile.facets));
    const selectionChanged = rowsChanged || any("range", "group", "idle", "plumbing");
    if (!this.#calls.has(view.plumbing))
      this.#calls.set(view.plumbing, new Calls(profile, view.plumbing));
    this.calls = this.#calls.get(view.plumbing);
    if (rowsChanged) this.rows = selectRows(profile, view);
    if (selectionChanged) this.#select();
    if (selectionChanged) this.hotspots = new Hotspots(profile, this.calls, this.selection);
    if (selectionChanged || any("search")) this.#search();
    if (selectionChanged || any("inverted")) this.wholeTree = null;
    if (selectionChanged || any("inverted", "search")) this.matchingTree = null;

    this.filters.show();
    showSummary(this);
    showLegend(this);
    byId("timeline").hidden = byId("timeline-splitter").hidden =
      this.comparison || !view.series.time.length;
    if (!this.comparison && (rowsChanged || any("plumbing"))) this.timeline.show(this.rows);
    else this.timeline.showRange(view.range);
    this.#showPane();
    if (selectionChanged) showDetails(this);
    if (
      any("tab", "inverted") &&
      this.selectedFunction &&
      this.#pane.selected?.func !== this.selectedFunction
    ) {
      this.#pane.reveal(this.selectedFunction);
    }
  }

  selectFunction(func) {
    this.selectedFunction = func?.kind === "group" ? null : (func ?? null);
    showDetails(this);
  }

  revealFunction(func) {
    this.selectFunction(func);
    this.#pane.reveal(func);
    this.#pane.element.focus();
  }

  clearSelection() {
    this.#pane.select(null);
    this.#pane.element.focus();
  }

  get #pane() {
    return this.panes[this.view.tab];
  }

  #select() {
    const selection = (this.selection = new Selection(
      this.profile,
      this.calls,
      this.view,
      this.rows,
    ));
    const lanes = new Set();
    for (let entry = 0; entry < selection.size; entry++) lanes.add(selection.lane(entry));
    /** The states to show apart: none when all is running time. */
    this.states =
      lanes.has(WAITING) || lanes.has(GIL) ? STATES.filter((_, lane) => lanes.has(lane)) : [];
  }

  #search() {
    const { calls, selection } = this;
    const query = this.view.search.trim().toLowerCase();
    this.matches = this.matchingCalls = null;
    if (!query) return void fill(byId("matches"));
    const found = ({ name, path }) =>
      name.toLowerCase().includes(query) || path?.toLowerCase().includes(query);
    this.matches = new Set(this.hotspots.sampled.map((row) => row.func).filter(found));
    this.matchingCalls = calls.inherit(
      (above, call) => above || this.matches.has(calls.functionAt(call)),
      0,
    );
    const matched = new Tally();
    for (let entry = 0; entry < selection.size; entry++) {
      if (this.matchingCalls[calls.ofNode[selection.node[entry]]])
        matched.addEntry(selection, entry);
    }
    const share = `${plural(this.matches.size, "function")} · ${formatShare(matched.total, selection.total)}`;
    fill(byId("matches"), this.matches.size ? share : "No match");
  }

  #showPane() {
    const { view, calls, selection } = this;
    for (const tab of document.querySelectorAll("[role=tab]")) {
      const current = tab.dataset.view === view.tab;
      tab.setAttribute("aria-selected", current);
      tab.tabIndex = current ? 0 : -1;
      byId(tab.dataset.view).hidden = !current;
    }
    for (const option of ["inverted", "plumbing", "idle"]) byId(option).checked = view[option];
    byId("inverted").disabled = view.tab === "functions";
    byId("unzoom").hidden = true;
    hideTooltip();
    showWhyEmpty(this);

    if (view.tab === "functions") this.#pane.show(this.hotspots);
    else if (view.tab === "tree" && this.matches) {
      this.#pane.show(
        (this.matchingTree ??= new CallTree(calls, selection, view.inverted, this.matchingCalls)),
      );
    } else this.#pane.show((this.wholeTree ??= new CallTree(calls, selection, view.inverted)));
  }

  #switchTheme() {
    setTheme(document.documentElement.dataset.theme === "light");
    this.#redraw();
  }

  #redraw() {
    this.panes.flame.draw();
    if (!this.comparison) this.timeline.draw();
  }

  #listen() {
    const search = byId("search");
    const openTab = (tab) => (this.change({ tab }), byId(tab).focus());
    const tabs = [...document.querySelectorAll("[role=tab]")];
    const stepTab = (step) => () => {
      const index = (TABS.indexOf(this.view.tab) + step + TABS.length) % TABS.length;
      this.change({ tab: TABS[index] });
      tabs[index].focus();
    };
    for (const tab of tabs) tab.onclick = () => openTab(tab.dataset.view);
    onKeys(document.querySelector("nav"), { ArrowLeft: stepTab(-1), ArrowRight: stepTab(1) });
    for (const option of ["inverted", "plumbing", "idle"]) {
      byId(option).onchange = () => this.change({ [option]: byId(option).checked });
    }
    byId("reset").onclick = () => (
      this.change(this.noFilters),
      this.timeline.clearRange(),
      this.#pane.element.focus()
    );
    makeSplitter(byId("details-splitter"), byId("details"), "width", -1);
    makeSplitter(byId("timeline-splitter"), byId("tracks"), "max-height", 1);
    byId("theme").onclick = () => this.#switchTheme();
    byId("show-help").onclick = () => byId("help").showModal();
    byId("close-help").onclick = () => byId("help").close();
    PREFERS_DARK.onchange = () => (setTheme(PREFERS_DARK.matches), this.#redraw());

    search.oninput = () => this.change({ search: search.value });
    onKeys(search, {
      Enter: () => {
        const size = (func) => this.hotspots.rows[func.index].total.size;
        const [hottest] = [...(this.matches ?? [])].sort((a, b) => size(b) - size(a));
        if (hottest) this.revealFunction(hottest);
      },
      Escape: () => (this.change({ search: (search.value = "") }), this.#pane.element.focus()),
    });

    const shortcuts = {
      "/": () => (search.focus(), search.select()),
      "?": () => byId("help").showModal(),
      i: () => this.change({ inverted: !this.view.inverted }),
      p: () => this.change({ plumbing: !this.view.plumbing }),
      r: () => byId("timeline").focus(),
      t: () => this.#switchTheme(),
      ...Object.fromEntries(TABS.map((tab, index) => [index + 1, () => openTab(tab)])),
    };
    const unlessTyping = (act) => (event) =>
      !event.target.closest("[type=search], .menu, dialog") && (act(), true);
    onKeys(
      document,
      Object.fromEntries(Object.entries(shortcuts).map(([key, act]) => [key, unlessTyping(act)])),
    );
  }
}

const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");
const setTheme = (dark) => (document.documentElement.dataset.theme = dark ? "dark" : "light");

setTheme(PREFERS_DARK.matches);
try {
  new App(await readProfile(byId("profile").textContent));
  // In a notebook, taking the focus would take it from the cell that is being edited.
  if (window === top) byId("flame").focus({ focusVisible: false });
  document.body.dataset.ready = "";
} catch (error) {
  showMessage(
    "This profile cannot be shown",
    `The file is damaged, or this browser is too old (${error}). Export it again, or use a current browser.`,
  );
  fill(byId("summary"));
  throw error;
}
