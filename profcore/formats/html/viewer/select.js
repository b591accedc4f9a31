// Which samples the filters select, and their sums by stack.

const STATES = ["running", "waiting", "gil"];
const STATE_LABELS = { running: "Running", waiting: "Waiting", gil: "Waiting for the GIL" };

/** What can be filtered and grouped by: under each key, a name and a context's value. */
function facetsOf(labels) {
  const facets = {
    host: { name: "host", of: (context) => context.thread.process.host },
    worker: { name: "worker", of: (context) => context.thread.process.worker ?? "[no worker]" },
    process: { name: "process", of: (context) => context.thread.process },
    thread: { name: "thread", of: (context) => context.thread },
    state: { name: "state", of: (context) => STATE_LABELS[context.state] },
  };
  labels.forEach((name, index) => {
    const of = (context) => context.labels[index] ?? `[no ${name}]`;
    facets[`label${index}`] = { name, of, isLabel: true };
  });
  return facets;
}
/** The `name` and `tag` of a facet's value, which is a text, a process or a thread. */
const nameOf = (value) => ({ name: value.name ?? value, tag: value.tag });

/** As a filter, it passes every value, and otherwise counts as a choice. */
const ANY = Symbol();

/** A window is a span of time, so it takes the place of a range. */
const choosingWindow = (window) => ({ window, range: null, span: null });

/** The number of sorted `values` that are below `limit`. */
function countBelow(values, limit) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] < limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Numbers pairs of integers in order of first sight. A Map is too slow for a million of them. */
class PairIndex {
  size = 0;

  constructor(capacity) {
    this.first = new Int32Array(capacity);
    this.second = new Int32Array(capacity);
    this.slots = new Int32Array(1024).fill(-1);
  }

  /** A table no larger than it must be stays in the processor's cache. */
  #grow() {
    const count = this.size;
    this.slots = new Int32Array(4 * this.slots.length).fill(-1);
    this.size = 0;
    for (let index = 0; index < count; index++) this.indexOf(this.first[index], this.second[index]);
  }

  indexOf(first, second) {
    if (2 * this.size > this.slots.length) this.#grow();
    const { slots } = this;
    const mask = slots.length - 1;
    const hash = Math.imul(first, 0x9e3779b1) ^ Math.imul(second, 0x85ebca6b);
    for (let slot = (hash ^ (hash >>> 15)) & mask; ; slot = (slot + 1) & mask) {
      const index = slots[slot];
      if (index < 0) {
        this.first[this.size] = first;
        this.second[this.size] = second;
        return (slots[slot] = this.size++);
      }
      if (this.first[index] === first && this.second[index] === second) return index;
    }
  }
}

/** Merges windows that cover the same threads into sorted spans, by the process that opened them. */
function scopesByProcess(windows) {
  const alike = groupBy(windows, (w) => [w.process, w.children, w.tid, w.taskScope, w.mode].join());
  const scopes = new Map();
  for (const group of alike.values()) {
    const scope = { window: group[0], starts: [], ends: [] };
    for (const { start, end } of group.sort((a, b) => a.start - b.start)) {
      if (start <= scope.ends.at(-1)) scope.ends.push(Math.max(scope.ends.pop(), end));
      else (scope.starts.push(start), scope.ends.push(end));
    }
    pushTo(scopes, scope.window.process, scope);
  }
  return scopes;
}

function scopesCovering(context, scopes) {
  const { thread } = context;
  const covering = [];
  const seen = new Set();
  for (let process = thread.process; process && !seen.has(process); process = process.parent) {
    seen.add(process);
    const own = process === thread.process;
    for (const scope of scopes.get(process.index) ?? []) {
      const { children, tid, taskScope, mode } = scope.window;
      if (!own && !children) continue;
      if (tid !== null && tid !== thread.tid && tid !== context.callerTid) continue;
      if (taskScope !== null && !context.taskScopes.includes(taskScope)) continue;
      if (mode === "wall" || context.state === "running") covering.push(scope);
    }
  }
  return covering;
}

function anyCovers(scopes, time) {
  for (const { starts, ends } of scopes) {
    const span = countBelow(ends, time);
    if (span < ends.length && starts[span] < time) return true;
  }
  return false;
}

/** From the start of the first of `windows` to the end of the last. */
const spanOf = (windows) =>
  windows.reduce(([a, b], w) => [Math.min(a, w.start), Math.max(b, w.end)], [Infinity, 0]);

/** Whether only running time counts, because no filter has chosen between the profile's modes. */
function runningAlone(profile, view) {
  const isMixed = view.window
    ? view.window.some(({ mode }) => mode !== view.window[0].mode)
    : profile.mode === "mixed";
  return isMixed && view.series.name === "thread time" && view.state === null;
}

/** The indexes of the threads that are left out for being idle. */
const leftOutThreads = (profile, view) =>
  view.idle || view.thread || runningAlone(profile, view) ? new Set() : view.series.idle;

/** The rows of the series that pass every filter but the range and the idle threads, in order. */
function selectRows(profile, view) {
  const { time, context } = view.series;
  const filters = Object.entries(profile.facets).filter(([f]) => ![null, ANY].includes(view[f]));
  const onlyRunning = runningAlone(profile, view);
  const wanted = Uint8Array.from(
    profile.contexts,
    (c) =>
      filters.every(([facet, { of }]) => of(c) === view[facet]) &&
      (!onlyRunning || c.state === "running"),
  );
  const scopes = view.window && scopesByProcess(view.window);
  const covering =
    scopes && profile.contexts.map((c) => (wanted[c.index] ? scopesCovering(c, scopes) : null));

  const [start, end] = view.window ? spanOf(view.window) : [-Infinity, Infinity];
  const [first, last] = [countBelow(time, start), countBelow(time, end + 1)];
  const rows = new Int32Array(Math.max(0, last - first));
  let count = 0;
  for (let row = first; row < last; row++) {
    if (wanted[context[row]] && (!covering || anyCovers(covering[context[row]], time[row])))
      rows[count++] = row;
  }
  return rows.subarray(0, count);
}

const boundsOf = (range) => range?.map(Math.round) ?? [-Infinity, Infinity];

/** The weight that a range takes of a sample, or -1. Of a long wait, it takes only a part. */
function partInRange(time, weight, timed, start, end) {
  if (time <= start || (timed ? time - weight >= end : time > end)) return -1;
  return timed ? Math.min(weight, time - start) - Math.max(0, time - end) : weight;
}

/** The weight of each context in a view, whether or not its thread is idle. */
function weightsByContext(profile, view) {
  const { time, weight, context, timed } = view.series;
  const [start, end] = boundsOf(view.range);
  const rows = selectRows(profile, view);
  const weights = new Float64Array(profile.contexts.length);
  for (let i = 0; i < rows.length; i++) {
    const row = rows[i];
    weights[context[row]] += Math.max(0, partInRange(time[row], weight[row], timed, start, end));
  }
  return weights;
}

/** Weights are summed in lanes: one for each state, and one for the older profile of a comparison. */
const [RUNNING, WAITING, GIL, BEFORE] = [0, 1, 2, 3];
const LANES = 4;

/** The selected samples, as one entry for each stack, group and lane. */
class Selection {
  total = 0;
  before = 0;
  samples = 0;
  idleWeight = 0;
  idleSamples = 0;
  idleThreads = new Set();
  /** Stand-ins for functions, to be the roots of a grouped tree. */
  groups = [];

  /** `groupedBy` gives a context's group. */
  constructor(profile, calls, view, rows, groupedBy = profile.facets[view.group]?.of) {
    this.leafOf = calls.leafOf;
    const { series } = view;
    this.range = boundsOf(view.range);
    const baselineRows = profile.baseline
      ? selectRows(profile, { ...view, series: profile.baseline })
      : [];
    const capacity = rows.length + baselineRows.length;
    this.pairs = new PairIndex(capacity);
    this.weight = new Float64Array(capacity);
    this.variance = new Float64Array(capacity);

    const groupOf = this.#groupContexts(groupedBy);
    const leftOut = leftOutThreads(profile, view);
    const buckets = Int32Array.from(profile.contexts, (context) =>
      leftOut.has(context.thread.index)
        ? -1
        : groupOf(context) * LANES + STATES.indexOf(context.state),
    );
    this.total = this.#add(profile, series, rows, buckets);
    if (profile.baseline) {
      const older = Int32Array.from(
        profile.contexts,
        (context) => groupOf(context) * LANES + BEFORE,
      );
      this.before = this.#add(profile, profile.baseline, baselineRows, older);
    }
    this.size = this.pairs.size;
    this.node = this.pairs.first;
  }

  lane = (entry) => this.pairs.second[entry] % LANES;
  group = (entry) => Math.floor(this.pairs.second[entry] / LANES);

  #groupContexts(groupedBy) {
    if (!groupedBy) return () => 0;
    const indexes = new Map();
    return (context) => {
      const value = groupedBy(context);
      if (!indexes.has(value)) {
        indexes.set(value, this.groups.length);
        const { name, tag } = nameOf(value);
        this.groups.push(standIn(name, { tag, value }));
      }
      return indexes.get(value);
    };
  }

  #add(profile, { time, weight, stack, context, timed, deviation }, rows, buckets) {
    const [start, end] = this.range;
    const longestStep = Float64Array.from(profile.contexts, ({ state }) =>
      state === "running" || !profile.noise ? Infinity : profile.noise.longestWaitStep,
    );
    let total = 0;
    for (let i = 0; i < rows.length; i++) {
      const row = rows[i];
      const part = partInRange(time[row], weight[row], timed, start, end);
      if (part < 0) continue;
      const bucket = buckets[context[row]];
      if (bucket < 0) {
        this.idleWeight += part;
        this.idleSamples++;
        this.idleThreads.add(profile.contexts[context[row]].thread);
        continue;
      }
      const entry = this.pairs.indexOf(this.leafOf[stack[row]], bucket);
      this.weight[entry] += part;
      this.variance[entry] += deviation
        ? deviation[row] ** 2
        : part * Math.min(part, longestStep[context[row]]);
      total += part;
      this.samples++;
    }
    return total;
  }
}
