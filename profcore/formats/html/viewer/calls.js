// The profile's stacks as calls. Nothing here recurses, since a stack may be 50,000 frames deep.

const SHORTEST_FOLD = 3;
const LONGEST_FOLD = 500;
const PACKAGES_NAMED = 3;

/** The stand-in for a library's `frames`, or null if they are too few to be worth it. */
function foldOf(frames) {
  const python = frames.filter((func) => func.kind === "python");
  if (python.length < SHORTEST_FOLD) return null;
  const packages = [...new Set(python.map((func) => func.place.split(/\/|\.py|:/)[0]))];
  if (packages.length > PACKAGES_NAMED) packages.splice(PACKAGES_NAMED, Infinity, "…");
  const hash = frames.reduce((sum, func) => mixHash(sum, func.hash), 0);
  return standIn(`[${frames.length} frames in ${packages.join(", ")}]`, { frames, hash });
}

/** The profile's stacks, with their plumbing or without. A call is a node with its lines merged. */
class Calls {
  #pairs;
  #folds = new Map();

  constructor(profile, plumbing) {
    this.nodeParent = plumbing ? profile.nodeParent : profile.foldedParent;
    this.nodeFrame = plumbing ? profile.nodeFrame : profile.foldedFrame;
    /** The node that stands for each sample's stack. */
    this.leafOf = plumbing ? profile.foldedLeaf.map((_, stack) => stack) : profile.foldedLeaf;
    this.nodeFunction = this.nodeFrame.map((frame) => profile.frameFunction[frame]);
    this.functions = [...profile.functions];
    const pairs = (this.#pairs = new PairIndex(2 * this.nodeParent.length));
    this.parent = pairs.first;
    this.functionIndex = pairs.second;
    this.ofNode = new Int32Array(this.nodeParent.length);
    const own = Uint8Array.from(profile.functions, (func) => func.own);
    this.nodeParent.forEach((parent, node) => {
      const func = this.nodeFunction[node];
      let caller = parent === ROOT ? ROOT : this.ofNode[parent];
      if (!plumbing && own[func] && parent !== ROOT && !own[this.nodeFunction[parent]])
        caller = this.#folded(caller);
      this.ofNode[node] = pairs.indexOf(caller, func);
    });
    this.size = pairs.size;
    this.maxDepth = this.inherit((depth) => depth + 1, 0).reduce((a, b) => Math.max(a, b), 0);
    const isPython = Uint8Array.from(this.functions, (func) => func.kind === "python");
    this.innermostPython = this.inherit(
      (above, call) => (isPython[this.functionIndex[call]] ? call : above),
      ROOT,
    );
  }

  /** Where a library calls the user's code at `last`, its frames below the first become one. */
  #folded(last) {
    if (this.#folds.has(last)) return this.#folds.get(last);
    const run = [];
    for (let call = last; call !== ROOT && run.length <= LONGEST_FOLD; call = this.parent[call]) {
      const { own, kind } = this.functionAt(call);
      if (own || kind === "note") break;
      run.push(call);
    }
    const functions = run.reverse().map((call) => this.functionAt(call));
    const entrance = functions.findIndex((func) => func.kind === "python");
    const fold = run.length <= LONGEST_FOLD && foldOf(functions.slice(entrance + 1));
    const call = fold ? this.#pairs.indexOf(run[entrance], this.functions.push(fold) - 1) : last;
    this.#folds.set(last, call);
    return call;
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
