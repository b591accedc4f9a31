// The timeline: tracks for the windows, and for each process, its memory and its threads.

const TRACK_HEIGHT = 26;
const MOST_LANES = 3;
const KEYBOARD_STEPS = 20;
/** The filters that choose tracks, from the widest to the narrowest. */
const WHO = ["host", "worker", "process", "thread"];
/** What a track is coloured by, from the bottom up. */
const LAYERS = ["python", "interpreter", "native", "kernel", "note", "gil", "waiting"];

/** Puts windows that overlap below one another, the outer ones on top. The last lane takes the rest. */
function inLanes(windows) {
  const lanes = [];
  for (const window of windows.toSorted((a, b) => a.start - b.start || b.end - a.end)) {
    const free = lanes.find((lane) => lane.at(-1).end <= window.start);
    if (free || lanes.length === MOST_LANES) (free ?? lanes.at(-1)).push(window);
    else lanes.push([window]);
  }
  return lanes;
}

class Timeline {
  #unfolded = new Set();
  #rowsOf = new Map();
  #spreads = new Map();
  #drag = null;

  constructor(element, app) {
    Object.assign(this, { element, app });
    this.lanes = app.profile.windows.length > 1 ? inLanes(app.profile.windows) : [];
    this.list = new VirtualList(byId("tracks"), TRACK_HEIGHT, (track) => this.#render(track));
    new ResizeObserver(
      () => this.tracks && this.width !== byId("brush-area").clientWidth && this.draw(),
    ).observe(element);
    element.onpointerdown = (event) => this.#startDrag(event);
    element.onpointermove = (event) =>
      this.#drag ? this.#continueDrag(event) : this.#hover(event);
    element.onpointerup = (event) => this.#drag && this.#endDrag(event);
    element.onpointercancel = () => ((this.#drag = null), this.showRange(app.view.range));
    element.onpointerleave = hideTooltip;
    onKeys(element, {
      ArrowLeft: (event) => this.#nudge(-1, event.shiftKey),
      ArrowRight: (event) => this.#nudge(1, event.shiftKey),
      ArrowDown: () => void (this.list.element.scrollTop += TRACK_HEIGHT),
      ArrowUp: () => void (this.list.element.scrollTop -= TRACK_HEIGHT),
      Enter: (event) => event.target === element && this.zoomToRange(),
      Escape: () => Boolean(app.view.range || app.view.span) && this.clearRange(),
    });
    byId("range-zoom").onclick = () => (this.zoomToRange(), element.focus());
    byId("range-clear").onclick = () => (this.clearRange(), element.focus());
  }

  /** Takes the rows that the filters select. */
  show(rows) {
    const { profile, view, calls } = this.app;
    const { context } = view.series;
    const threadOf = Int32Array.from(profile.contexts, (c) => c.thread.index);
    const ends = new Int32Array(profile.threads.length + 1);
    for (let i = 0; i < rows.length; i++) ends[threadOf[context[rows[i]]] + 1]++;
    for (let thread = 1; thread < ends.length; thread++) ends[thread] += ends[thread - 1];
    const byThread = new Int32Array(rows.length);
    for (let i = 0; i < rows.length; i++) byThread[ends[threadOf[context[rows[i]]]]++] = rows[i];
    this.#rowsOf = new Map(
      profile.threads.map((t) => [t, byThread.subarray(ends[t.index - 1] ?? 0, ends[t.index])]),
    );

    const layers = profile.functions.map(({ kind }) => LAYERS.indexOf(kind));
    this.stackLayers = new Int8Array(calls.leafOf.map((node) => layers[calls.nodeFunction[node]]));
    this.stateLayers = Int8Array.from(profile.contexts, ({ state }) => LAYERS.indexOf(state));
    this.#listTracks();
    this.draw();
  }

  /** The span of time in sight. */
  get #span() {
    const { view, profile } = this.app;
    const [start, end] = view.span ?? (view.window ? spanOf(view.window) : [0, profile.extent]);
    return [start, Math.max(end, start + 1)];
  }

  #listTracks() {
    const { profile, view } = this.app;
    const present = valuesIn(profile, view.series, "thread");
    const shown = profile.threads.filter((thread) => present.has(thread));
    const byProcess = groupBy(shown, (thread) => thread.process);

    this.tracks = this.lanes.map((lane, index) => ({ kind: "windows", lane, first: index === 0 }));
    for (const [process, threads] of byProcess) {
      const trackOf = (thread) => ({ kind: "thread", thread, threads: [thread] });
      const idle = threads.filter((thread) => view.series.idle.has(thread.index));
      const busy = threads.filter((thread) => !view.series.idle.has(thread.index));
      if (byProcess.size > 1) this.tracks.push({ kind: "process", process, threads: busy });
      if (process.memory) this.tracks.push({ kind: "memory", process });
      // Beside other processes, one thread would only repeat its process.
      if (byProcess.size > 1 && threads.length === 1 && !idle.length) continue;
      for (const thread of busy) this.tracks.push(trackOf(thread));
      if (idle.length) this.tracks.push({ kind: "idle", process, threads: idle });
      for (const thread of idle)
        if (this.#unfolded.has(process) || thread === view.thread)
          this.tracks.push(trackOf(thread));
    }
  }

  /** Scrolls to the tracks of the thread, process, worker or host that is chosen. */
  revealChosen() {
    const { profile, view } = this.app;
    const facet = WHO.findLast((each) => view[each] !== null);
    if (!facet) return;
    const own = this.tracks.findIndex(({ thread }) => thread && thread === view.thread);
    if (own >= 0) return this.list.scrollTo(own);
    const { process } = profile.contexts.find(
      (c) => profile.facets[facet].of(c) === view[facet],
    ).thread;
    const first = this.tracks.findIndex((track) => track.process === process);
    const count = this.tracks.filter((t) => (t.process ?? t.thread?.process) === process).length;
    if (first >= 0) this.list.scrollTo(first, count);
  }

  /** Forgets which idle threads were unfolded. */
  reset() {
    this.#unfolded.clear();
    this.list.scrollTo(0);
    if (!this.tracks) return;
    this.#listTracks();
    this.draw();
  }

  draw() {
    const area = byId("brush-area");
    this.width = Math.max(1, area.clientWidth);
    this.colours = themeValues(...LAYERS, "accent", "group", "text", "page", "sans");
    this.#spreads.clear();
    this.list.show(this.tracks);

    const [start, end] = this.#span;
    const rough = ((end - start) * 90) / this.width;
    const power = 10 ** Math.max(0, Math.floor(Math.log10(rough)));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    const ticks = [];
    for (let tick = Math.ceil(start / step); this.#xOf(tick * step) < this.width - 40; tick++) {
      const style = { left: `${this.#xOf(tick * step)}px` };
      ticks.push(el("span", { style }, tick ? formatMoment(tick * step, step) : "0"));
    }
    fill(byId("axis"), ticks);
    this.showRange(this.app.view.range);
  }

  showRange(range) {
    const brush = byId("brush");
    brush.hidden = byId("range").hidden = !range;
    if (!range) return;
    const [start, end] = range;
    brush.style.left = `${this.#xOf(start)}px`;
    brush.style.width = `${this.#xOf(end) - this.#xOf(start)}px`;
    const step = Math.max(1, (end - start) / 20);
    fill(byId("range-text"), `${formatMoment(start, step)} – ${formatMoment(end, step)}`);
  }

  zoomToRange() {
    const { range } = this.app.view;
    if (range) this.app.change({ span: range });
  }

  clearRange() {
    this.app.change({ range: null, span: null });
  }

  #xOf(time) {
    const [start, end] = this.#span;
    return ((time - start) / (end - start)) * this.width;
  }

  #timeAt(event) {
    const [start, end] = this.#span;
    const x = event.clientX - byId("brush-area").getBoundingClientRect().left;
    return start + clamp(x / this.width, 0, 1) * (end - start);
  }

  #render(track) {
    const { kind, process, thread, threads } = track;
    const { app } = this;
    const canvas = el("canvas");
    const context = sizedContext(canvas, this.width, TRACK_HEIGHT - 1);
    const button = (label, note, attributes) =>
      el(
        "button",
        { title: label, ...attributes },
        el("span.clip", {}, label),
        " ",
        el("span.muted", {}, note),
      );
    let label;
    if (kind === "windows") {
      this.#drawWindows(context, track.lane);
      canvas.lane = track.lane;
      const count = formatCount(callsOf(app.profile.windows));
      const onclick = () => app.filters.open("window");
      label = track.first ? button("Windows", count, { onclick }) : el("span");
    } else if (kind === "memory") {
      const { memory } = process;
      drawMemory(context, memory, (time) => this.#xOf(time), TRACK_HEIGHT - 1, this.colours);
      canvas.memory = memory;
      const name = memory.heap.time.length ? "RSS and heap" : "RSS";
      const peak = FORMATS.bytes(peakOf(memory.rss) || peakOf(memory.heap));
      label = button(name, peak, { title: `The peak of ${withTag(process)}`, disabled: true });
    } else if (kind === "idle") {
      this.#drawActivity(context, threads);
      const open = this.#unfolded.has(process);
      const onclick = () => {
        if (!this.#unfolded.delete(process)) this.#unfolded.add(process);
        this.#listTracks();
        this.draw();
        this.element.focus();
      };
      label = button(plural(countThreads(threads), "idle thread"), open ? "Fold" : "Show", {
        "aria-expanded": open,
        onclick,
      });
    } else {
      this.#drawActivity(context, threads);
      const chosen = app.view[kind] === track[kind];
      const onclick = () => (
        app.change({ process: null, thread: null, [kind]: chosen ? null : track[kind] }),
        this.element.focus()
      );
      const [name, note] = thread ? [thread.name, thread.tid] : [process.name, process.pid];
      label = button(name, note, { "aria-pressed": chosen, title: withTag(track[kind]), onclick });
    }
    return el(`div.track.${kind}`, {}, label, canvas);
  }

  /** For each column of pixels and each layer, the weight that falls there. */
  #spread(thread, columns) {
    const { stateLayers, stackLayers } = this;
    const { time, weight, stack, context, timed } = this.app.view.series;
    const [start, end] = this.#span;
    const columnTime = (end - start) / columns;
    const sums = new Float32Array(columns * LAYERS.length);
    const rows = this.#rowsOf.get(thread);
    for (let i = 0; i < rows.length; i++) {
      const row = rows[i];
      const to = (time[row] - start) / columnTime;
      const from = timed ? to - weight[row] / columnTime : to;
      if (to < 0 || from > columns) continue;
      let layer = stateLayers[context[row]];
      if (layer < 0) layer = stackLayers[stack[row]];
      if (!timed)
        sums[Math.min(columns - 1, Math.floor(to)) * LAYERS.length + layer] += weight[row];
      for (
        let column = Math.max(0, Math.floor(from));
        timed && column < Math.min(columns, to);
        column++
      ) {
        sums[column * LAYERS.length + layer] += Math.min(to, column + 1) - Math.max(from, column);
      }
    }
    return sums;
  }

  #drawActivity(context, threads) {
    const columns = Math.ceil(this.width / 2);
    const sums = new Float64Array(columns * LAYERS.length);
    for (const thread of threads) {
      if (!this.#spreads.has(thread)) this.#spreads.set(thread, this.#spread(thread, columns));
      this.#spreads.get(thread).forEach((weight, index) => (sums[index] += weight));
    }
    const totals = Array.from({ length: columns }, (_, column) =>
      sums.subarray(column * LAYERS.length, (column + 1) * LAYERS.length).reduce((a, b) => a + b),
    );
    // One busy thread fills its track. Several threads, or a counter, are scaled to their peak.
    const full = this.app.view.series.timed && threads.length === 1 ? 1 : Math.max(1, ...totals);
    const height = TRACK_HEIGHT - 4;
    context.scale(this.width / columns, 1);
    const tops = new Float64Array(columns).fill(TRACK_HEIGHT - 1);
    LAYERS.forEach((layer, index) => {
      context.beginPath();
      for (let column = 0; column < columns; column++) {
        // However little a thread did, it must not look as if it did nothing.
        const stacked = clamp((totals[column] / full) * height, 2, height);
        const part =
          totals[column] && (sums[column * LAYERS.length + index] / totals[column]) * stacked;
        if (part) context.rect(column, (tops[column] -= part), 1, part);
      }
      context.fillStyle = this.colours[layer];
      context.globalAlpha = layer === "waiting" ? 0.25 : layer === "gil" ? 0.7 : 1;
      context.fill();
    });
  }

  #drawWindows(context, lane) {
    const { view } = this.app;
    const chosen = new Set(view.window);
    const [start, end] = this.#span;
    const scale = this.width / (end - start);
    context.font = `11px ${this.colours.sans}`;
    for (const window of lane) {
      if (window.end < start || window.start > end) continue;
      const left = Math.max(0, (window.start - start) * scale);
      const width = Math.max(0.5, Math.min(this.width, (window.end - start) * scale) - left);
      context.fillStyle = chosen.has(window) ? this.colours.accent : this.colours.group;
      if (width < 4) {
        context.fillRect(left, 4, width, TRACK_HEIGHT - 9);
        continue;
      }
      context.save();
      context.beginPath();
      context.roundRect(left, 4, width, TRACK_HEIGHT - 9, 3);
      context.fill();
      context.strokeStyle = this.colours.page;
      context.stroke();
      if (width > 30) {
        context.clip();
        context.fillStyle = chosen.has(window) ? this.colours.page : this.colours.text;
        context.fillText(window.namesakes.name, left + 5, TRACK_HEIGHT / 2 + 3.5);
      }
      context.restore();
    }
  }

  #windowAt(event, target = event.target) {
    if (!target.lane) return null;
    const time = this.#timeAt(event);
    return target.lane.findLast((window) => window.start <= time && time <= window.end);
  }

  #hover(event) {
    const sizes = event.target.memory && describeMemory(event.target.memory, this.#timeAt(event));
    if (sizes?.length) return showTooltip(event, ...sizes);
    const window = this.#windowAt(event);
    if (!window) return hideTooltip();
    showTooltip(
      event,
      el("h2", {}, window.namesakes.name),
      el("p.muted", {}, `${formatTime(window.end - window.start)} · ${window.mode} mode`),
    );
  }

  #startDrag(event) {
    if (event.button !== 0 || !event.target.closest("canvas, #axis")) return;
    this.#drag = { x: event.clientX, time: this.#timeAt(event), target: event.target, range: null };
    this.element.setPointerCapture(event.pointerId);
    hideTooltip();
  }

  #continueDrag(event) {
    const drag = this.#drag;
    if (!drag.range && Math.abs(event.clientX - drag.x) < 3) return;
    drag.range = [drag.time, this.#timeAt(event)].sort((a, b) => a - b);
    this.showRange(drag.range);
  }

  #endDrag(event) {
    const { range, target } = this.#drag;
    this.#drag = null;
    const window = this.#windowAt(event, target);
    if (range) this.app.change({ range });
    else if (window) this.app.change(choosingWindow(window.namesakes));
    else this.clearRange();
  }

  #nudge(direction, resize) {
    const [first, last] = this.#span;
    const step = (last - first) / KEYBOARD_STEPS;
    let [start, end] = this.app.view.range ?? [first, first + step];
    if (this.app.view.range && resize) end = clamp(end + direction * step, start + step, last);
    else if (this.app.view.range) {
      const shift = clamp(direction * step, first - start, last - end);
      [start, end] = [start + shift, end + shift];
    }
    this.app.change({ range: [start, end] }, "nudging");
  }
}
