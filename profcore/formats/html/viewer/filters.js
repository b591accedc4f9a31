// The drop-down lists. One appears only where the profile gives it something to choose between.

const sumOf = (items, valueOf) => items.reduce((sum, item) => sum + valueOf(item), 0);

/** The number of times that `windows` were opened, as the text report counts them. */
const callsOf = (windows) => sumOf(windows, (window) => window.calls);

/** The values of a facet that occur anywhere in a series. */
function valuesIn(profile, series, facet) {
  if (!series.contexts) {
    const used = new Uint8Array(profile.contexts.length);
    for (let row = 0; row < series.context.length; row++) used[series.context[row]] = 1;
    series.contexts = profile.contexts.filter((context) => used[context.index]);
  }
  return new Set(series.contexts.map(profile.facets[facet].of));
}

class Filters {
  #pickers = new Map();
  /** What the lists were built from. */
  #basis = [];

  constructor(app) {
    this.app = app;
  }

  open(key) {
    this.#pickers.get(key)?.button.click();
  }

  show() {
    const { profile, view } = this.app;
    // A choice that came from another measure or from the address must be in sight too.
    const occurs = (facet) => valuesIn(profile, view.series, facet);
    const odd = Object.keys(profile.facets).flatMap((facet) => {
      if (view[facet] === null && view.group !== facet) return [];
      const isUsual =
        occurs(facet).size > 1 && (view[facet] === null || occurs(facet).has(view[facet]));
      return isUsual ? [] : [facet, view[facet]];
    });
    const basis = [view.series, this.#offersWindows, ...odd];
    if (basis.length !== this.#basis.length || basis.some((each, i) => each !== this.#basis[i]))
      this.#build();
    this.#basis = basis;
    for (const [key, picker] of this.#pickers) picker.show(view[key]);
  }

  get #offersWindows() {
    const { profile, view } = this.app;
    return profile.windowSets.length > 1 || profile.mode === "mixed" || view.window !== null;
  }

  /** The total that the page would show after `changes`. */
  #totalAfter(changes) {
    const { profile } = this.app;
    const view = { ...this.app.view, ...changes };
    const [weights, leftOut] = [weightsByContext(profile, view), leftOutThreads(profile, view)];
    return sumOf(profile.contexts, (c) => (leftOut.has(c.thread.index) ? 0 : weights[c.index]));
  }

  /** The same for every value of a facet, in one pass. */
  #describeFacet(facet) {
    const { profile, format } = this.app;
    // Choosing any thread lets an idle one in, and choosing any state lets waiting in.
    const view = { ...this.app.view, [facet]: ANY };
    const [weights, leftOut] = [weightsByContext(profile, view), leftOutThreads(profile, view)];
    const totals = new Map([[null, this.#totalAfter({ [facet]: null })]]);
    for (const context of profile.contexts) {
      if (leftOut.has(context.thread.index)) continue;
      const value = profile.facets[facet].of(context);
      totals.set(value, (totals.get(value) ?? 0) + weights[context.index]);
    }
    const weight = (value) => totals.get(value) ?? 0;
    return { weight, note: (value) => format(weight(value)) };
  }

  #aboutWindows(windows) {
    const { profile } = this.app;
    const modes = profile.mode === "mixed" && [...new Set(windows.map((w) => w.mode))].join(", ");
    const count = callsOf(windows) > 1 && `${formatCount(callsOf(windows))} ×`;
    const elapsed = `${formatTime(sumOf(windows, (w) => w.elapsed))} elapsed`;
    return [modes, count, elapsed].filter(Boolean).join(" · ");
  }

  #build() {
    const { app } = this;
    const { profile, view } = app;
    const focused = [...this.#pickers].find(([, p]) => p.element.contains(document.activeElement));
    this.#pickers.clear();
    const picker = (key, name, options, describe, changes = (value) => ({ [key]: value })) => {
      const onPick = (value) => app.change(changes(value));
      this.#pickers.set(key, new Picker(name, options, onPick, describe));
      return this.#pickers.get(key).element;
    };
    const optionsOf = (values) => Array.from(values, (value) => ({ value, ...nameOf(value) }));
    const all = { value: null, name: "All" };
    const filters = [];
    const groups = [{ value: null, name: "None" }];
    if (profile.series.length > 1) {
      const note = (series) => series.format(this.#totalAfter({ series }));
      filters.push(picker("series", "Measure", optionsOf(profile.series), () => ({ note })));
    }
    if (this.#offersWindows) {
      const options = [all, ...optionsOf(profile.windowSets)];
      const note = (windows) => app.format(this.#totalAfter(choosingWindow(windows)));
      const about = (windows) => windows && this.#aboutWindows(windows);
      filters.push(picker("window", "Window", options, () => ({ note, about }), choosingWindow));
    }
    for (const [facet, { name }] of app.comparison ? [] : Object.entries(profile.facets)) {
      const values = valuesIn(profile, view.series, facet);
      if (view[facet] !== null) values.add(view[facet]);
      else if (values.size < 2 && view.group !== facet) continue;
      const title = name.replace(/^./, (letter) => letter.toUpperCase());
      const options = [all, ...optionsOf(values)];
      filters.push(picker(facet, title, options, () => this.#describeFacet(facet)));
      groups.push({ value: facet, name: title });
    }
    fill(byId("filters"), filters);
    fill(byId("grouping"), groups.length > 1 && picker("group", "Group by", groups));
    this.#pickers.get(focused?.[0])?.button.focus();
  }
}
