// The track of a process's resident set and heap. Each reading holds until the next.

const peakOf = (curve) => curve.size.reduce((a, b) => Math.max(a, b), 0);

function sizeAt({ time, size }, moment) {
  const count = countBelow(time, moment);
  return count && moment <= time.at(-1) ? size[count - 1] : null;
}

function drawMemory(context, memory, xOf, height, colours) {
  const full = Math.max(1, peakOf(memory.rss), peakOf(memory.heap));
  const outline = ({ time, size }) => {
    context.beginPath();
    context.moveTo(xOf(time[0]), height);
    size.forEach((each, index) => {
      const y = height - (each / full) * (height - 3);
      context.lineTo(xOf(time[index]), y);
      context.lineTo(xOf(time[index + 1] ?? time[index]), y);
    });
    context.lineTo(xOf(time.at(-1)), height);
  };
  outline(memory.rss);
  context.fillStyle = colours.group;
  context.fill();
  outline(memory.heap);
  context.fillStyle = colours.accent;
  context.globalAlpha = 0.55;
  context.fill();
}

/** The lines of a tooltip. */
function describeMemory(memory, moment) {
  return Object.entries({ RSS: memory.rss, Heap: memory.heap })
    .map(([name, curve]) => [name, sizeAt(curve, moment), peakOf(curve)])
    .filter(([, size]) => size !== null)
    .map(([name, size, peak]) =>
      el(
        "p",
        {},
        `${name} ${FORMATS.bytes(size)} `,
        el("span.muted", {}, `peak ${FORMATS.bytes(peak)}`),
      ),
    );
}
