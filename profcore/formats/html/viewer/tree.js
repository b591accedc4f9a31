// Call trees. Nothing here recurses, since a stack may be 50,000 frames deep.

/** The profile's stacks, with their plumbing or without. A call is a node with its lines merged. */
class Calls {
  constructor(profile, plumbing) {
    this.nodeParent = plumbing ? profile.nodeParent : profile.foldedParent;
    this.nodeFrame = plumbing ? profile.nodeFrame : profile.foldedFrame;
    /** The node that stands for each sample's stack. */
    this.leafOf = plumbing ? profile.foldedLeaf.map((_, stack) => stack) : profile.foldedLeaf;
    this.nodeFunction = this.nodeFrame.map((frame) => profile.frameFunction[frame]);
    const pairs = new PairIndex(this.nodeParent.length);
    this.ofNode = new Int32Array(this.nodeParent.length);
    this.nodeParent.forEach((parent, node) => {
      this.ofNode[node] = pairs.indexOf(
        parent === ROOT ? ROOT : this.ofNode[parent],
        this.nodeFunction[node],
      );
    });
    this.size = pairs.size;
    this.parent = pairs.first;
    this.functionIndex = pairs.second;
    this.functions = profile.functions;
    this.maxDepth = this.inherit((depth) => depth + 1, 0).reduce((a, b) => Math.max(a, b), 0);
  }

  functionAt(call) {
    return this.functions[this.functionIndex[call]];
  }

  /** An integer for each call, made from that of its caller. */
  inherit(derive, atRoot) {
    const values = new Int32Array(this.size);
    for (let call = 0; call < this.size; call++) {
      values[call] = derive(this.parent[call] === ROOT ? atRoot : values[this.parent[call]], call);
    }
    return values;
  }
}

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

/** A node of a tree. It shares out its entries among its children when they are first asked for. */
class Branch extends Tally {
  constructor(tree, parent, func) {
    super();
    this.tree = tree;
    this.parent = parent;
    this.func = func;
    this.depth = parent ? parent.depth + 1 : 0;
    this.entries = [];
    this.sorted = null;
  }

  take(entry) {
    this.addEntry(this.tree.selection, entry);
    this.entries.push(entry);
  }

  /** Largest first. */
  get children() {
    if (this.sorted) return this.sorted;
    const children = new Map();
    for (const entry of this.entries) {
      const func = this.tree.step(entry, this.depth);
      if (!func) continue;
      let child = children.get(func);
      if (!child) children.set(func, (child = new Branch(this.tree, this, func)));
      child.take(entry);
    }
    this.entries = null;
    return (this.sorted = [...children.values()].sort((a, b) => b.size - a.size));
  }

  /** The weight of the samples that ended here, which is near the root of an inverted tree. */
  get self() {
    if (this.tree.inverted) return this.depth === this.tree.firstDepth ? this.total : 0;
    return this.children.reduce((rest, child) => rest - child.total, this.total);
  }

  /** The functions that lead here, by which the same place is found in another tree. */
  get path() {
    const path = [];
    for (let branch = this; branch.parent; branch = branch.parent) path.push(branch.func);
    return path.reverse();
  }
}

const EVERYTHING = { name: "All", kind: "group", place: "" };

class CallTree {
  /** With `wanted`, only stacks that end in the calls that it marks are taken. */
  constructor(calls, selection, inverted, wanted = null) {
    Object.assign(this, { calls, selection, inverted });
    this.firstDepth = selection.groups.length ? 2 : 1;
    this.maxDepth = calls.maxDepth + this.firstDepth - 1;
    this.root = new Branch(this, null, EVERYTHING);
    /** The call that each entry has reached, in the deepest branch that holds it. */
    this.cursor = new Int32Array(selection.size);
    for (let entry = 0; entry < selection.size; entry++) {
      const leaf = calls.ofNode[selection.node[entry]];
      this.cursor[entry] = inverted ? leaf : ROOT;
      if (!wanted || wanted[leaf]) this.root.take(entry);
    }
  }

  /** The function of the entry's next frame below `depth`, or nothing at the end of its stack. */
  step(entry, depth) {
    const { calls, selection, cursor } = this;
    if (depth + 1 < this.firstDepth) return selection.groups[selection.group(entry)];
    const call = cursor[entry];
    if (this.inverted) {
      if (call === ROOT) return null;
      cursor[entry] = calls.parent[call];
      return calls.functionAt(call);
    }
    const leaf = calls.ofNode[selection.node[entry]];
    if (call === leaf) return null;
    calls.outline ??= new Outline(calls.parent.subarray(0, calls.size));
    return calls.functionAt((cursor[entry] = calls.outline.childToward(call, leaf)));
  }

  /** The branch at the end of `path`, if this tree has it. */
  find(path) {
    let branch = this.root;
    for (const func of path) {
      const same = (other) => other === func || (func.kind === "group" && other.name === func.name);
      branch = branch.children.find((child) => same(child.func));
      if (!branch) return null;
    }
    return branch;
  }

  /** The largest branch of a function. No branch is larger than its parent, which bounds the search. */
  largest(func) {
    let best = null;
    for (const pending = [this.root]; pending.length;) {
      const branch = pending.pop();
      if (best && branch.size <= best.size) continue;
      if (branch.func === func) best = branch;
      else for (const child of branch.children.toReversed()) pending.push(child);
    }
    return best;
  }
}

/** Numbers a tree depth first, so that each subtree is the span from `start` to `start + size`. */
class Outline {
  /** In `parent`, every parent comes before its children. */
  constructor(parent) {
    const count = parent.length;
    this.size = new Int32Array(count).fill(1);
    this.start = new Int32Array(count);
    this.inOrder = new Int32Array(count);
    /** Node n's children are in `children`, from `firstChild[n + 1]` up to `firstChild[n + 2]`. */
    this.firstChild = new Int32Array(count + 2);
    this.children = new Int32Array(count);
    for (let node = count - 1; node >= 0; node--) {
      if (parent[node] !== ROOT) this.size[parent[node]] += this.size[node];
      this.firstChild[parent[node] + 2]++;
    }
    for (let i = 1; i < count + 2; i++) this.firstChild[i] += this.firstChild[i - 1];

    const nextChild = this.firstChild.slice();
    const nextStart = new Int32Array(count + 1);
    for (let node = 0; node < count; node++) {
      const start = (this.start[node] = nextStart[parent[node] + 1]);
      nextStart[parent[node] + 1] += this.size[node];
      nextStart[node + 1] = start + 1;
      this.inOrder[start] = node;
      this.children[nextChild[parent[node] + 1]++] = node;
    }
  }

  childToward(node, descendant) {
    let low = this.firstChild[node + 1];
    let high = this.firstChild[node + 2] - 1;
    while (low < high) {
      const middle = (low + high + 1) >>> 1;
      if (this.start[this.children[middle]] <= this.start[descendant]) low = middle;
      else high = middle - 1;
    }
    return this.children[low];
  }

  /** Marks the nodes that have no ancestor of the same key, so that recursion can count once. */
  outermost(keyOf, keyCount) {
    const marks = new Uint8Array(this.size.length);
    const coveredUntil = new Int32Array(keyCount);
    for (let position = 0; position < marks.length; position++) {
      const node = this.inOrder[position];
      if (position < coveredUntil[keyOf(node)]) continue;
      marks[node] = 1;
      coveredUntil[keyOf(node)] = position + this.size[node];
    }
    return marks;
  }
}
