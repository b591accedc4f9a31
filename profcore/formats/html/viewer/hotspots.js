// The selected weight by function, by line and by caller. Recursion counts once.

/** Facts about the nodes that no filter changes. */
class NodeFacts {
  constructor({ frameFunction, functions }, { nodeParent, nodeFrame, nodeFunction }) {
    const outline = new Outline(nodeParent);
    this.functionIndex = nodeFunction;
    this.firstOfFunction = outline.outermost((node) => this.functionIndex[node], functions.length);
    this.firstOfLine = outline.outermost((node) => nodeFrame[node], frameFunction.length);
    this.innermostPython = new Int32Array(nodeParent.length);
    for (let node = 0; node < nodeParent.length; node++) {
      const above = nodeParent[node] === ROOT ? ROOT : this.innermostPython[nodeParent[node]];
      this.innermostPython[node] =
        functions[this.functionIndex[node]].kind === "python" ? node : above;
    }
  }
}

class Hotspots {
  #nodeTotal;
  #nodeSelf;

  constructor(profile, calls, selection) {
    Object.assign(this, { profile, calls });
    const facts = (this.facts = calls.nodeFacts ??= new NodeFacts(profile, calls));
    const { functions } = profile;
    const { nodeParent } = calls;
    const count = nodeParent.length;
    this.rows = functions.map((func) => ({ func, total: new Tally(), self: new Tally() }));
    this.#nodeSelf = new Float64Array(count);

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
        if (lane !== BEFORE) this.#nodeSelf[owner] += selection.weight[entry];
      }
    }

    this.#nodeTotal = new Float64Array(count);
    const columns = [...STATES, "before"].map((field, lane) => [field, lanes[lane]]);
    for (const [field, column] of [...columns, ["variance", variance]]) {
      if (!column) continue;
      const sums = new Float64Array(functions.length);
      for (let node = count - 1; node >= 0; node--) {
        if (nodeParent[node] !== ROOT) column[nodeParent[node]] += column[node];
        if (facts.firstOfFunction[node]) sums[facts.functionIndex[node]] += column[node];
      }
      this.rows.forEach((row, index) => (row.total[field] = sums[index]));
      if (STATES.includes(field))
        for (let node = 0; node < count; node++) this.#nodeTotal[node] += column[node];
    }

    this.sampled = this.rows.filter((row) => row.total.size > 0);
  }

  #eachNode(func, visit) {
    const { functionIndex } = this.facts;
    for (
      let node = functionIndex.indexOf(func.index);
      node >= 0;
      node = functionIndex.indexOf(func.index, node + 1)
    ) {
      if (this.#nodeTotal[node]) visit(node);
    }
  }

  /** `{file, line, total, self}` for each sampled line of a function. */
  lines(func) {
    const { frameFile, frameLine } = this.profile;
    const lines = new Map();
    this.#eachNode(func, (node) => {
      const frame = this.calls.nodeFrame[node];
      if (!frameLine[frame]) return;
      if (!lines.has(frame))
        lines.set(frame, { file: frameFile[frame], line: frameLine[frame], total: 0, self: 0 });
      if (this.facts.firstOfLine[node]) lines.get(frame).total += this.#nodeTotal[node];
      lines.get(frame).self += this.#nodeSelf[node];
    });
    return [...lines.values()];
  }

  /** `[caller, weight]`, largest first. */
  callers(func) {
    const { calls } = this;
    const callers = new Map();
    this.#eachNode(func, (node) => {
      const above = calls.parent[calls.ofNode[node]];
      if (above === ROOT || !this.facts.firstOfFunction[node]) return;
      const caller = calls.functionAt(above);
      callers.set(caller, (callers.get(caller) ?? 0) + this.#nodeTotal[node]);
    });
    return [...callers].sort((a, b) => b[1] - a[1]);
  }
}
