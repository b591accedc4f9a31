// The view in the page's address and in the browser's history.

/** The step of a change that is too small for an entry of its own in the history. */
const AMEND = Symbol();

/**
 * For each part of the view, `{name, write, read}`. An address is input like any other: `read`
 * gives undefined for a text that means nothing in this profile.
 */
function fieldsOf(profile) {
  const keyOf = (value) => value.key ?? value;
  const oneOf = (values, write = keyOf) => ({
    write,
    read: (text) => values().find((value) => write(value) === text),
  });
  const text = { write: String, read: String };
  const flag = oneOf(
    () => [true],
    () => "1",
  );
  const range = {
    write: (ends) => ends.map(Math.round).join("-"),
    read(text) {
      const [start, end] =
        text
          .match(/^(\d+)-(\d+)$/)
          ?.slice(1)
          .map(Number) ?? [];
      if (start < end && start < profile.extent) return [start, Math.min(end, profile.extent)];
    },
  };
  const place = {
    write: ({ key, id, trail }) =>
      id === undefined ? key : `${key}*${(id >>> 0).toString(36)}.${(trail >>> 0).toString(36)}`,
    read(text) {
      const [, key, ...hashes] = text.match(/^(.*)\*([0-9a-z]{1,7})\.([0-9a-z]{1,7})$/) ?? [];
      const [id, trail] = hashes.map((hash) => parseInt(hash, 36) | 0);
      if (key === "" || profile.functionsByKey.has(key)) return { key, id, trail };
    },
  };
  const selected = {
    write: place.write,
    read: (key) => (profile.functionsByKey.has(key) ? { key } : place.read(key)),
  };
  const fields = {
    tab: oneOf(() => TABS),
    search: text,
    inverted: flag,
    plumbing: flag,
    zoom: place,
    invertedZoom: place,
    selected,
    list: oneOf(() => Object.keys(LISTS)),
    sort: oneOf(() => SORTS),
  };
  if (profile.baseline) return fields;

  const facetName = (key) =>
    (profile.facets[key].isLabel ? "label." : "") + profile.facets[key].name;
  for (const [key, { of }] of Object.entries(profile.facets))
    fields[key] = { name: facetName(key), ...oneOf(() => profile.contexts.map(of)) };
  return {
    ...fields,
    series: { name: "measure", ...oneOf(() => profile.series) },
    window: oneOf(() => profile.windowSets),
    group: oneOf(() => Object.keys(profile.facets), facetName),
    idle: flag,
    range,
    span: range,
  };
}

class Address {
  #fields;
  #step = null;
  #isNewEntry = false;
  #isKeyHeld = false;

  constructor(app) {
    this.app = app;
    this.#fields = Object.entries(fieldsOf(app.profile));
    addEventListener("popstate", () => {
      this.#step = null;
      app.change(this.read(), AMEND);
      this.#write();
    });
    // A key that repeats would pass a browser's limit on changes to the history.
    addEventListener("keydown", (event) => (this.#isKeyHeld = event.repeat), true);
    const release = () => this.#isKeyHeld && ((this.#isKeyHeld = false), this.#write());
    addEventListener("keyup", release, true);
    addEventListener("blur", release);
  }

  /** What the view has that the first view has not, as the text after the "#". */
  get text() {
    const { view, start } = this.app;
    const changed = this.#fields.filter(([key]) => view[key] !== start[key]);
    const pairs = changed.map(([key, { name = key, write }]) => [name, write(view[key])]);
    return String(new URLSearchParams(pairs));
  }

  /** The view that the address describes. */
  read() {
    const { view, start } = this.app;
    const given = new URLSearchParams(location.hash.slice(1));
    const described = { ...start };
    for (const [key, { name = key, write, read }] of this.#fields) {
      if (!given.has(name)) continue;
      // What stays the same object is not computed again.
      const isSame = view[key] && write(view[key]) === given.get(name);
      described[key] = (isSame ? view[key] : read(given.get(name))) ?? start[key];
    }
    return described;
  }

  /** Changes in a row that name the same `step`, such as typing, share an entry in the history. */
  record(step) {
    if (step !== AMEND) {
      this.#isNewEntry ||= !step || step !== this.#step;
      this.#step = step;
    }
    if (!this.#isKeyHeld) this.#write();
  }

  #write() {
    const { text } = this;
    const method = this.#isNewEntry ? "pushState" : "replaceState";
    this.#isNewEntry = false;
    // In a frame, the address is out of sight, and the history is the notebook's.
    if (window !== top || text === location.hash.slice(1)) return;
    try {
      history[method](null, "", location.href.split("#")[0] + (text && `#${text}`));
    } catch {
      // A browser may refuse, as for too many changes at once. The view works without.
    }
  }
}
