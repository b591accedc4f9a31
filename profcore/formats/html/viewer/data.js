// Reads what profcore/formats/html/data.py and packing.py wrote.

const ROOT = -1;

/** A column of integers, which is stored as deflated planes of their bytes, lowest first. */
async function readColumn(Type, { length, base, offset, planes }) {
  const packed =
    Uint8Array.fromBase64?.(planes) ?? Uint8Array.from(atob(planes), (c) => c.charCodeAt(0));
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const values = new Type(length);
  // From the highest plane down, each sum is small enough to be exact.
  for (let plane = length ? bytes.length / length - 1 : -1; plane >= 0; plane--) {
    const [start, place, zero] = [plane * length, 256 ** plane, base[plane]];
    // An Int32Array wraps around, which restores negative numbers.
    for (let i = 0; i < length; i++) values[i] += (bytes[start + i] - zero) * place;
  }
  if (offset) for (let i = 0; i < length; i++) values[i] += offset;
  return values;
}

async function readSeries(stored) {
  const [time, weight, stack, context] = await Promise.all([
    readColumn(Float64Array, stored.time),
    readColumn(Float64Array, stored.weight),
    readColumn(Int32Array, stored.stack),
    readColumn(Int32Array, stored.context),
  ]);
  stored.deviation &&= await readColumn(Float64Array, stored.deviation);
  const [format, timed] = [FORMATS[stored.unit], stored.unit === "seconds"];
  return { ...stored, time, weight, stack, context, format, timed, idle: new Set(stored.idle) };
}

/** Turns `{fields, rows}` into objects, each with its `index`. */
function readRecords({ fields, rows }) {
  return rows.map((row, index) => {
    const record = { index };
    fields.forEach((field, column) => (record[field] = row[column]));
    return record;
  });
}

/** Windows of one name are selected together, as by Profile.filter(). */
function windowSetsOf(windows) {
  const sets = [...groupBy(windows, (window) => window.name ?? window).values()];
  for (const set of sets) {
    set.name = set[0].name ?? `Window ${set[0].index + 1}`;
    for (const window of set) window.namesakes = set;
  }
  giveKeys(sets, (set) => set.name);
  return sets;
}

async function readProfile(text) {
  const profile = JSON.parse(text);
  for (const table of ["functions", "processes", "threads", "contexts", "windows"]) {
    profile[table] = readRecords(profile[table]);
  }
  for (const thread of profile.threads) thread.process = profile.processes[thread.process];
  for (const context of profile.contexts) context.thread = profile.threads[context.thread];
  for (const process of profile.processes) process.parent = profile.processes[process.parent];
  for (const memory of profile.memory ?? []) profile.processes[memory.process].memory = memory;
  profile.facets = facetsOf(profile.labels);
  nameFunctions(profile.functions);
  profile.functionsByKey = new Map(profile.functions.map((func) => [func.key, func]));
  giveKeys(profile.processes, (process) => process.tag);
  giveKeys(profile.threads, withTag);
  profile.windowSets = windowSetsOf(profile.windows);

  const columns = Object.entries(profile.columns).map(async ([name, stored]) => {
    profile[name] = await readColumn(Int32Array, stored);
  });
  profile.series = await Promise.all(profile.series.map(readSeries));
  giveKeys(profile.series, (series) => series.name);
  profile.baseline &&= await readSeries(profile.baseline);
  await Promise.all(columns);
  return profile;
}
