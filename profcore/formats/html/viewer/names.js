// Telling apart things of one name, for the reader and for the address.

function pushTo(map, key, value) {
  if (map.has(key)) map.get(key).push(value);
  else map.set(key, [value]);
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) pushTo(groups, keyOf(item), item);
  return groups;
}

const withTag = ({ name, tag }) => (tag ? `${name} (${tag})` : name);

/** A thread that was renamed has a record for each name, and counts once. */
const countThreads = (threads) =>
  new Set(Array.from(threads, ({ process, tid }) => `${process.index} ${tid}`)).size;

/** Gives each record a `key` of its own. Unlike an index, it holds in the page of another run. */
function giveKeys(records, keyOf) {
  for (const [key, alike] of groupBy(records, keyOf))
    alike.forEach((record, index) => (record.key = index ? `${key} #${index + 1}` : key));
}

const mixHash = (hash, value) => Math.imul((hash ^ (hash >>> 15) ^ value) + 1, 0x2c1b3c6d) >> 1;

function hashOf(text) {
  let hash = 0;
  for (let i = 0; i < text.length; i++) hash = mixHash(hash, text.charCodeAt(i));
  return hash;
}

/** Tags functions of one name and one short place with as many folders as tell them apart. */
function tagWithFolders(functions) {
  const parts = functions.map((func) => func.path.split("/"));
  const longest = parts.reduce((most, each) => Math.max(most, each.length), 0);
  const endings = (count) => parts.map((each) => each.slice(-count).join("/"));
  let count = 2;
  while (count < longest && new Set(endings(count)).size < functions.length) count++;
  endings(count).forEach((ending, index) => {
    const func = functions[index];
    func.tag = func.place = func.firstLine ? `${ending}:${func.firstLine}` : ending;
  });
}

/** Such as <module> and <lambda>. */
const isAnonymous = (name) => /^<\w+>$/.test(name);

/** A function gets its place as a `tag` if its name alone does not say which it is. */
function nameFunctions(functions) {
  for (const [name, namesakes] of groupBy(functions, (func) => func.name)) {
    if (namesakes.length === 1 && !isAnonymous(name)) continue;
    for (const alike of groupBy(namesakes, (func) => func.place).values()) {
      if (alike.length > 1) tagWithFolders(alike);
      else alike[0].tag = alike[0].place;
    }
  }
  giveKeys(functions, withTag);
  for (const func of functions) {
    func.fullName ??= func.name;
    func.hash = hashOf(func.key);
  }
}

/** What a tree shows in the place of a function: its root, a group of samples, or folded frames. */
function standIn(name, fields = {}) {
  const hash = hashOf(withTag({ name, ...fields }));
  return { name, fullName: name, key: "", kind: "group", place: "", hash, ...fields };
}
