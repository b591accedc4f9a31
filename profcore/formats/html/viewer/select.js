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
    facets[`label${index}`] = { name, of: (context) => context.labels[index] ?? `[no ${name}]` };
  });
  return facets;
}
const facetLabel = (value) => value.label ?? value;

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

function pushTo(map, key, value) {
  if (map.has(key)) map.get(key).push(value);
  else map.set(key, [value]);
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
  const alike = new Map();
  for (const w of windows)
    pushTo(alike, [w.process, w.children, w.tid, w.taskScope, w.mode].join(), w);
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
      if (tid !== null && tid !== thread.tid) continue;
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

/** Whether only running time counts, because no filter has chosen between the profile's modes. */
function runningAlone(profile, view) {
  const modes = new Set((view.window ?? profile.windows).map((window) => window.mode));
  return modes.size > 1 && view.series.name === "thread time" && view.state === null;
}

/** The rows of the series that pass every filter but the range and the idle threads, in order. */
function selectRows(profile, view) {
  const { time, context } = view.series;
  const filters = Object.entries(profile.facets).filter(([facet]) => view[facet] !== null);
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

  const rows = new Int32Array(time.length);
  let count = 0;
  for (let row = 0; row < time.length; row++) {
    if (wanted[context[row]] && (!covering || anyCovers(covering[context[row]], time[row])))
      rows[count++] = row;
  }
  return rows.subarray(0, count);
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
  idleThreads = new Set();
  /** Stand-ins for functions, to be the roots of a grouped tree. */
  groups = [];

  constructor(profile, calls, view, rows) {
    this.leafOf = calls.leafOf;
    const { series } = view;
    this.range = view.range?.map(Math.round) ?? [-Infinity, Infinity];
    const baselineRows = profile.baseline
      ? selectRows(profile, { ...view, series: profile.baseline })
      : [];
    const capacity = rows.length + baselineRows.length;
    this.pairs = new PairIndex(capacity);
    this.weight = new Float64Array(capacity);
    this.variance = new Float64Array(capacity);

    const groupOf = this.#groupContexts(profile, view.group);
    const leftOut = view.idle || view.thread ? new Set() : series.idle;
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

  #groupContexts(profile, facet) {
    if (!facet) return () => 0;
    const indexes = new Map();
    return (context) => {
      const value = profile.facets[facet].of(context);
      if (!indexes.has(value)) {
        indexes.set(value, this.groups.length);
        this.groups.push({ name: facetLabel(value), kind: "group", place: "" });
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
      const now = time[row];
      if (now <= start || (timed ? now - weight[row] >= end : now > end)) continue;
      // A long wait is one sample, of which a range takes only its part.
      const part = timed
        ? Math.min(weight[row], now - start) - Math.max(0, now - end)
        : weight[row];
      const bucket = buckets[context[row]];
      if (bucket < 0) {
        this.idleWeight += part;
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
