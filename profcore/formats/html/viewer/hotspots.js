// The selected weight by function, by line and by caller. Recursion counts once.

/** Facts about the nodes that no filter changes. */
class NodeFacts {
  constructor({ functions }, { nodeParent, nodeFunction }) {
    const outline = (this.outline = new Outline(nodeParent));
    this.functionIndex = nodeFunction;
    this.firstOfFunction = outline.outermost((node) => this.functionIndex[node], functions.length);
    this.root = new Int32Array(nodeParent.length);
    this.innermostPython = new Int32Array(nodeParent.length);
    for (let node = 0; node < nodeParent.length; node++) {
      this.root[node] = nodeParent[node] === ROOT ? node : this.root[nodeParent[node]];
      const above = nodeParent[node] === ROOT ? ROOT : this.innermostPython[nodeParent[node]];
      this.innermostPython[node] =
        functions[this.functionIndex[node]].kind === "python" ? node : above;
    }
  }
}

class Hotspots {
  /** `[field, column]` for the fields of each node's total. */
  #totals;
  #selfAfter;
  #selfBefore;

  constructor(profile, calls, selection) {
    Object.assign(this, { profile, calls });
    const facts = (this.facts = calls.nodeFacts ??= new NodeFacts(profile, calls));
    const { functions } = profile;
    const { nodeParent } = calls;
    const count = nodeParent.length;
    this.rows = functions.map((func) => ({ func, total: new Tally(), self: new Tally() }));
    this.#selfAfter = new Float64Array(count);
    this.#selfBefore = new Float64Array(profile.baseline ? count : 0);

    // A column for each field of a Tally: there are too many nodes to give each an object.
    const lanes = [];
    const variance = new Float64Array(count);
    for (let entry = 0; entry < selection.size; entry++) {
      const node = selection.node[entry];
      const lane = selection.lane(entry);
      (lanes[lane] ??= new Float64Array(count))[node] += selection.weight[entry];
      variance[node] += selection.variance[entry];

      // As in Profile.self_total(), a Python function owns the native code that it calls.
      const python = facts.innermostPython[node];
      const owners = python === ROOT ? [] : [python];
      if (functions[facts.functionIndex[node]].kind !== "python") owners.push(node);
      for (const owner of owners) {
        this.rows[facts.functionIndex[owner]].self.addEntry(selection, entry);
        (lane === BEFORE ? this.#selfBefore : this.#selfAfter)[owner] += selection.weight[entry];
      }
    }

    const columns = [...STATES, "before"].map((field, lane) => [field, lanes[lane]]);
    this.#totals = [...columns, ["variance", variance]].filter(([, column]) => column);
    for (const [field, column] of this.#totals) {
      const sums = new Float64Array(functions.length);
      for (let node = count - 1; node >= 0; node--) {
        if (nodeParent[node] !== ROOT) column[nodeParent[node]] += column[node];
        if (facts.firstOfFunction[node]) sums[facts.functionIndex[node]] += column[node];
      }
      this.rows.forEach((row, index) => (row.total[field] = sums[index]));
    }

    this.sampled = this.rows.filter((row) => row.total.size > 0);
  }

  /** Sums a function's nodes by a key. A node below another of its key is already in that total. */
  #sumsBy(func, keyOf) {
    const { functionIndex, outline } = this.facts;
    const nodes = [];
    for (let node = -1; (node = functionIndex.indexOf(func.index, node + 1)) >= 0;)
      nodes.push(node);
    const sums = new Map();
    for (const node of nodes.sort((a, b) => outline.start[a] - outline.start[b])) {
      const key = keyOf(node);
      if (!sums.has(key))
        sums.set(key, { node, total: new Tally(), self: 0, selfBefore: 0, end: 0 });
      const sum = sums.get(key);
      sum.self += this.#selfAfter[node];
      sum.selfBefore += this.#selfBefore[node] ?? 0;
      if (outline.start[node] < sum.end) continue;
      sum.end = outline.start[node] + outline.size[node];
      for (const [field, column] of this.#totals) sum.total[field] += column[node];
    }
    return [...sums.values()].filter(({ total }) => total.size > 0);
  }

  /** `{file, line, total, self}` for each sampled line of a function, the hottest first. */
  lines(func, before = false) {
    const { files, frameFile, frameLine } = this.profile;
    const { nodeFrame } = this.calls;
    const keyOf = (node) => frameLine[nodeFrame[node]] * files.length + frameFile[nodeFrame[node]];
    return this.#sumsBy(func, keyOf)
      .map(({ node, total, self, selfBefore }) => ({
        file: files[frameFile[nodeFrame[node]]],
        line: frameLine[nodeFrame[node]],
        ...(before ? { total: total.before, self: selfBefore } : { total: total.total, self }),
      }))
      .filter(({ line, total }) => line && total)
      .sort((a, b) => b.total - a.total);
  }

  /** `{caller, total}` for the samples with each call. The caller of a stack's root is null. */
  callers(func) {
    const { nodeParent, nodeFunction, functions } = this.calls;
    const callerOf = (node) =>
      nodeParent[node] === ROOT ? null : functions[nodeFunction[nodeParent[node]]];
    return this.#sumsBy(func, callerOf).map(({ node, total }) => ({
      caller: callerOf(node),
      total,
    }));
  }

  /** The same for the groups of a grouped selection, of the stacks whose root is the function. */
  starters(func, grouped) {
    const { functionIndex, root } = this.facts;
    const sums = grouped.groups.map((caller) => ({ caller, total: new Tally() }));
    for (let entry = 0; entry < grouped.size; entry++) {
      if (functionIndex[root[grouped.node[entry]]] === func.index)
        sums[grouped.group(entry)].total.addEntry(grouped, entry);
    }
    return sums.filter(({ total }) => total.size > 0);
  }
}
