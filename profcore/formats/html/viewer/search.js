// What a search finds among the selected samples.

class Search {
  /** Each function that matches, with how well: 0 for its path alone, up to 4 for its very name. */
  #scores = new Map();
  #marks;
  /** The selection's entries whose stacks have a match. */
  entries = [];

  constructor(text, { calls, selection, hotspots }) {
    Object.assign(this, { text, calls, selection, hotspots, query: text.toLowerCase() });
    for (const { func } of hotspots.sampled) {
      const score = this.score(func);
      if (score >= 0) this.#scores.set(func, score);
    }
    const found = Uint8Array.from(calls.functions, (func) => this.has(func));
    this.#marks = calls.inherit((above, call) => above || found[calls.functionIndex[call]], 0);
    for (let entry = 0; entry < selection.size; entry++)
      if (this.#marks[calls.ofNode[selection.node[entry]]]) this.entries.push(entry);
    this.tally = this.tallyAmong(this.entries);
  }

  /** Below 0 for no match. */
  score({ name, fullName, path }) {
    const { query } = this;
    if (name === this.text) return 4;
    const [short, full] = [name.toLowerCase(), fullName.toLowerCase()];
    if (short === query || full === query) return 3;
    if (short.endsWith(`.${query}`) || short.endsWith(`::${query}`)) return 2;
    if (short.includes(query) || full.includes(query)) return 1;
    return path.toLowerCase().includes(query) ? 0 : -1;
  }

  get size() {
    return this.#scores.size;
  }

  get byPathAlone() {
    return [...this.#scores.values()].filter((score) => !score).length;
  }

  /** The hottest of the closest matches. */
  get best() {
    const size = (func) => this.hotspots.rows[func.index].total.size;
    return [...this.#scores].sort(([a, x], [b, y]) => y - x || size(b) - size(a))[0]?.[0];
  }

  /** Whether a function matches, or one of the frames that it has folded away. */
  has(func) {
    return this.#scores.has(func) || Boolean(func.frames?.some((f) => this.#scores.has(f)));
  }

  /** The weight of those of `entries` that have a match. */
  tallyAmong(entries) {
    const { calls, selection } = this;
    const tally = new Tally();
    for (const entry of entries)
      if (this.#marks[calls.ofNode[selection.node[entry]]]) tally.addEntry(selection, entry);
    return tally;
  }
}
