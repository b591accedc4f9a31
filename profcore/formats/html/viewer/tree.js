// Call trees, and places in them that can be found again in another tree.

/** Weight by lane, with its variance if samples fell at random. */
class Tally {
  constructor() {
    this.running = this.waiting = this.gil = this.before = this.variance = 0;
  }

  get total() {
    return this.running + this.waiting + this.gil;
  }

  /** Its width in a flame graph. In a comparison, code that is gone must have one too. */
  get size() {
    return this.total + this.before;
  }

  get change() {
    return this.total - this.before;
  }

  addEntry(selection, entry) {
    const weight = selection.weight[entry];
    const lane = selection.lane(entry);
    if (lane === RUNNING) this.running += weight;
    else if (lane === WAITING) this.waiting += weight;
    else if (lane === GIL) this.gil += weight;
    else this.before += weight;
    this.variance += selection.variance[entry];
  }
}

const NOTHING = new Tally();

/** A node of a tree. It shares out its entries among its children when they are first asked for. */
class Branch extends Tally {
  constructor(tree, parent, func) {
    super();
    this.tree = tree;
    this.parent = parent;
    this.func = func;
    this.depth = parent ? parent.depth + 1 : 0;
    /** A hash of the functions that lead here. */
    this.id = parent ? mixHash(parent.id, func.hash) : Number(tree.inverted);
    /** The same for the user's own functions alone, which plumbing and grouping do not change. */
    this.trail = !parent ? this.id : func.own ? mixHash(parent.trail, func.hash) : parent.trail;
    /** This branch's part of its function's self time. */
    this.self = NOTHING;
    this.entries = [];
    this.sorted = null;
  }

  take(entry, isSelf) {
    this.addEntry(this.tree.selection, entry);
    this.entries.push(entry);
    if (!isSelf) return;
    if (this.self === NOTHING) this.self = new Tally();
    this.self.addEntry(this.tree.selection, entry);
  }

  /** Largest first. */
  get children() {
    if (this.sorted) return this.sorted;
    const { tree, depth } = this;
    const children = new Map();
    const ended = [];
    for (const entry of this.entries) {
      const func = tree.step(entry, depth);
      if (!func) {
        ended.push(entry);
        continue;
      }
      let child = children.get(func);
      if (!child) children.set(func, (child = new Branch(tree, this, func)));
      child.take(entry, tree.isAtSelf(entry));
    }
    this.entries = ended;
    return (this.sorted = [...children.values()].sort((a, b) => b.size - a.size));
  }

  /** Its entries, with those that it has shared out. */
  allEntries() {
    const entries = [];
    for (const pending = [this]; pending.length;) {
      const branch = pending.pop();
      for (const entry of branch.entries) entries.push(entry);
      for (const child of branch.sorted ?? []) pending.push(child);
    }
    return entries;
  }

  /** The branches from this one up to the root, which is left out. */
  get lineage() {
    const lineage = [];
    for (let branch = this; branch.parent; branch = branch.parent) lineage.push(branch);
    return lineage;
  }
}

/**
 * A place is `{key, id, trail}`: a function's key and a branch's hashes. With its key alone, it is
 * the function wherever that is largest. `trails`, if it is there, speeds up the search for it.
 */
class CallTree {
  #found = new WeakMap();

  /** It holds all entries of the selection, or only the `entries` that `title` describes. */
  constructor(calls, selection, inverted, entries = null, title = "All") {
    Object.assign(this, { calls, selection, inverted });
    this.firstDepth = selection.groups.length ? 2 : 1;
    this.maxDepth = calls.maxDepth + this.firstDepth - 1;
    this.root = new Branch(this, null, standIn(title));
    /** The call that each entry has reached, in the deepest branch that holds it. */
    this.cursor = new Int32Array(selection.size).fill(ROOT);
    if (entries) for (const entry of entries) this.root.take(entry);
    else for (let entry = 0; entry < selection.size; entry++) this.root.take(entry);
  }

  /** The function of the entry's next frame below `depth`, or nothing at the end of its stack. */
  step(entry, depth) {
    const { calls, selection, cursor } = this;
    if (depth + 1 < this.firstDepth) return selection.groups[selection.group(entry)];
    const call = cursor[entry];
    const leaf = calls.ofNode[selection.node[entry]];
    if (this.inverted) {
      const caller = call === ROOT ? leaf : calls.parent[call];
      return caller === ROOT ? null : calls.functionAt((cursor[entry] = caller));
    }
    if (call === leaf) return null;
    calls.outline ??= new Outline(calls.parent.subarray(0, calls.size));
    return calls.functionAt((cursor[entry] = calls.outline.childToward(call, leaf)));
  }

  /** Whether the entry has reached its leaf or its innermost Python frame, as in self_total(). */
  isAtSelf(entry) {
    const call = this.cursor[entry];
    const leaf = this.calls.ofNode[this.selection.node[entry]];
    return call === leaf || (call !== ROOT && call === this.calls.innermostPython[leaf]);
  }

  placeOf(branch) {
    const trails = new Set([this.root, ...branch.lineage].map(({ trail }) => trail));
    const place = { key: branch.func.key, id: branch.id, trail: branch.trail, trails };
    this.#found.set(place, branch);
    return place;
  }

  /** The branch at a place, though the frames between the user's own may be others, or null. */
  find(place) {
    if (place.id === undefined) return null;
    if (!this.#found.has(place)) {
      const { key, id, trail, trails } = place;
      const search = (test) => largest(this.root, (b) => b.func.key === key && test(b), trails);
      const exact = search((branch) => branch.id === id);
      this.#found.set(place, exact ?? (key ? search((branch) => branch.trail === trail) : null));
    }
    return this.#found.get(place);
  }

  /** As `find`, or else the user's function that called it, or else the root. */
  nearest(place) {
    const isCaller = (branch) => branch.func.own && branch.trail === place.trail;
    return this.find(place) ?? largest(this.root, isCaller, place.trails) ?? this.root;
  }
}

/** The largest branch that passes `test`. None is larger than its parent, which bounds the search. */
function largest(top, test, trails = null) {
  let best = null;
  for (const pending = [top]; pending.length;) {
    const branch = pending.pop();
    if ((best && branch.size <= best.size) || trails?.has(branch.trail) === false) continue;
    if (test(branch)) best = branch;
    else for (const child of branch.children.toReversed()) pending.push(child);
  }
  return best;
}

/** The largest branch that is a function's, or that has folded it away. */
const largestOf = (func, top) =>
  largest(top, (branch) => branch.func === func || branch.func.frames?.includes(func));
