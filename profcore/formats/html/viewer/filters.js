// The drop-down lists. One appears only where the profile gives it something to choose between.

class Filters {
  #pickers = new Map();
  #series = null;

  constructor(app) {
    this.app = app;
    /** Windows of one name are selected together, as by Profile.filter(). */
    const byName = new Map();
    for (const window of app.profile.windows) {
      window.label = window.name ?? `Window ${window.index + 1}`;
      pushTo(byName, window.name ?? window, window);
      window.namesakes = byName.get(window.name ?? window);
    }
    const note = (windows) => {
      const elapsed = formatTime(windows.reduce((sum, w) => sum + w.end - w.start, 0));
      const modes =
        app.profile.mode === "mixed" && [...new Set(windows.map((w) => w.mode))].join(", ");
      const count = windows.length > 1 && `${formatCount(windows.length)} ×`;
      return [modes, count, elapsed].filter(Boolean).join(" · ");
    };
    this.windowOptions = [...byName.values()].map((windows) => ({
      value: windows,
      label: windows[0].label,
      note: () => note(windows),
    }));
  }

  /** The weight of each value of a facet, in the whole of the current series. */
  weightsBy(facet) {
    const { profile, view } = this.app;
    const { series } = view;
    if (!series.byContext) {
      series.byContext = new Float64Array(profile.contexts.length);
      for (let row = 0; row < series.weight.length; row++)
        series.byContext[series.context[row]] += series.weight[row];
    }
    const weights = new Map();
    for (const context of profile.contexts) {
      const value = profile.facets[facet].of(context);
      const weight = series.byContext[context.index];
      if (weight) weights.set(value, (weights.get(value) ?? 0) + weight);
    }
    return weights;
  }

  open(key) {
    this.#pickers.get(key)?.button.click();
  }

  show() {
    const { view } = this.app;
    if (this.#series !== view.series) this.#build();
    for (const [key, picker] of this.#pickers) picker.show(view[key]);
    byId("reset").hidden = !Object.keys(this.app.noFilters).some((key) => view[key] !== null);
  }

  #build() {
    const { app } = this;
    const { profile } = app;
    const hadFocus = byId("filters").contains(document.activeElement);
    this.#series = app.view.series;
    this.#pickers.clear();
    const picker = (key, name, options, others = {}) => {
      this.#pickers.set(
        key,
        new Picker(name, options, (value) => app.change({ ...others, [key]: value })),
      );
      return this.#pickers.get(key).element;
    };
    const all = { value: null, label: "All" };
    const filters = [];
    const groups = [{ value: null, label: "None" }];
    if (profile.series.length > 1) {
      const options = profile.series.map((series) => ({
        value: series,
        label: series.name,
        note: () => series.unit,
      }));
      filters.push(picker("series", "Measure", options, { ...app.noFilters, group: null }));
    }
    if (this.windowOptions.length > 1 || profile.mode === "mixed") {
      filters.push(picker("window", "Window", [all, ...this.windowOptions], { range: null }));
    }
    for (const [facet, { name }] of app.comparison ? [] : Object.entries(profile.facets)) {
      const weights = [...this.weightsBy(facet)].sort((a, b) => b[1] - a[1]);
      const options = weights.map(([value, weight]) => ({
        value,
        label: facetLabel(value),
        note: () => app.format(weight),
      }));
      if (options.length < 2) continue;
      const title = name.replace(/^./, (letter) => letter.toUpperCase());
      filters.push(picker(facet, title, [all, ...options]));
      groups.push({ value: facet, label: title });
    }
    fill(byId("filters"), filters);
    fill(byId("grouping"), groups.length > 1 && picker("group", "Group by", groups));
    if (hadFocus) this.#pickers.get("series").button.focus();
  }
}
