// Reads what profcore/export/html_data.py wrote.

const ROOT = -1;

/** The bytes of a column of `width`-byte integers, which is stored as deflated byte planes. */
async function inflate(text, width) {
  const packed = Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const bytes = new Uint8Array(planes.length);
  for (let plane = 0, from = 0; plane < width; plane++) {
    for (let to = plane; to < bytes.length; to += width) bytes[to] = planes[from++];
  }
  return bytes.buffer;
}

const readInt32 = async (text) => new Int32Array(await inflate(text, 4));

/** 64-bit integers less `origin`, taken off in halves: a double cannot hold a date in nanoseconds. */
async function readInt64(text, [originHigh, originLow] = [0, 0]) {
  const halves = new Int32Array(await inflate(text, 8));
  const values = new Float64Array(halves.length / 2);
  for (let i = 0; i < values.length; i++) {
    values[i] = (halves[2 * i + 1] - originHigh) * 2 ** 32 + ((halves[2 * i] >>> 0) - originLow);
  }
  return values;
}

async function readSeries(stored, origin) {
  const [time, weight, stack, context] = await Promise.all([
    readInt64(stored.time, origin),
    readInt64(stored.weight),
    readInt32(stored.stack),
    readInt32(stored.context),
  ]);
  const format = stored.timed ? formatTime : formatEvents;
  return { ...stored, time, weight, stack, context, format, idle: new Set(stored.idle) };
}

/** Turns `{fields, rows}` into objects, each with its `index`. */
function readRecords({ fields, rows }) {
  return rows.map((row, index) => {
    const record = { index };
    fields.forEach((field, column) => (record[field] = row[column]));
    return record;
  });
}

async function readProfile(text) {
  const profile = JSON.parse(text);
  for (const table of ["functions", "processes", "threads", "contexts", "windows"]) {
    profile[table] = readRecords(profile[table]);
  }
  for (const thread of profile.threads) thread.process = profile.processes[thread.process];
  for (const context of profile.contexts) context.thread = profile.threads[context.thread];
  for (const process of profile.processes) process.parent = profile.processes[process.parent];

  const columns = Object.entries(profile.columns).map(async ([name, stored]) => {
    profile[name] = await readInt32(stored);
  });
  profile.series = await Promise.all(profile.series.map((stored) => readSeries(stored, profile.origin)));
  profile.baseline &&= await readSeries(profile.baseline, profile.origin);
  await Promise.all(columns);
  return profile;
}
