// The review page's values and labels: how they are held, kept in the browser, and saved. `review.js` shows them.
//
// A value is a tree of nodes. Each has a `kind` and, in an object, a `key`:
//   "scalar"  has its `json` as text, so that no digit of a number is lost. It may stand for a key that is `absent`.
//   "list"    has `children`. Checking it says that no item is missing or extra.
//   "object"  has `children`, and nothing of its own to check.
// `origin` is a node's pointer in the value that the page was written with, by which its evidence is found.

const data = JSON.parse(document.getElementById("jr-data").textContent);

/** Return what the output says of an object's member or, without a key, of a list's item. */
function shapeIn(shape, key) {
  return data.shapes[key === undefined ? shape.item : (shape.keys.find(([name]) => name === key)?.[1] ?? shape.other)];
}

function childPointer(pointer, step) {
  return `${pointer}/${String(step).replaceAll("~", "~0").replaceAll("/", "~1")}`;
}

function treeOf(json, shape) {
  class Digits extends String {}
  const keepDigits = (key, value, context) => (typeof value === "number" ? new Digits(context?.source ?? value) : value);
  const build = (value, shape) => {
    if (value instanceof Digits) return { kind: "scalar", json: String(value) };
    if (value === undefined) return { kind: "scalar", json: "null", absent: true };
    if (value === null || typeof value !== "object") return { kind: "scalar", json: JSON.stringify(value) };
    if (Array.isArray(value)) return { kind: "list", children: value.map((item) => build(item, shapeIn(shape))) };
    const members = new Map(Object.entries(value));
    const keys = new Set([...(shape.isUnion ? [] : shape.keys.map(([key]) => key)), ...members.keys()]);
    return { kind: "object", children: [...keys].map((key) => ({ ...build(members.get(key), shapeIn(shape, key)), key })) };
  };
  return build(JSON.parse(json, keepDigits), shape);
}

/** Return a value for a person to fill in. What may be null starts as null, which also ends a recursive shape. */
function blank(shape, depth = 0) {
  const isNull = depth > 0 && (shape.types.includes("null") || depth > 8);
  if (!isNull && shape.keys.length) {
    return { kind: "object", children: shape.keys.map(([key]) => ({ ...blank(shapeIn(shape, key), depth + 1), key })) };
  }
  const isList = !isNull && shape.types.includes("array") && !shape.types.includes("string");
  return isList ? { kind: "list", children: [] } : { kind: "scalar", json: "null" };
}

/** Yield a node and all below it, each as a row with its place in the tree. */
function* rowsOf(node, shape = data.shapes[0], pointer = "", parent = null) {
  const row = { node, shape, pointer, parent };
  yield row;
  for (const [index, child] of (node.children ?? []).entries()) {
    yield* rowsOf(child, shapeIn(shape, child.key), childPointer(pointer, child.key ?? index), row);
  }
}

/** A key that nobody has confirmed as absent is written as a null, so that a reader sees that it is unchecked. */
function jsonOf(node) {
  if (node.kind === "scalar") return node.json;
  if (node.kind === "list") return `[${node.children.map(jsonOf).join(", ")}]`;
  const members = node.children.filter((child) => !(child.absent && child.checked));
  return `{${members.map((child) => `${JSON.stringify(child.key)}: ${jsonOf(child)}`).join(", ")}}`;
}

function labelOf(answer, tree) {
  const checked = [...rowsOf(tree)].filter((row) => row.node.checked).map((row) => row.pointer);
  return { id: answer.id, input: answer.input, value: jsonOf(tree), checked };
}

/** Return the tree of an answer as the page was written. One that failed has no value, and starts blank. */
function writtenTree(answer) {
  const tree = answer.value === null ? blank(data.shapes[0]) : treeOf(answer.value, data.shapes[0]);
  const checked = new Set(answer.checked);
  for (const { node, pointer } of rowsOf(tree)) {
    node.checked = node.kind !== "object" && checked.has(pointer);
    if (answer.value !== null) node.origin = pointer;
  }
  return tree;
}

/**
 * The edits that the browser keeps, one entry for each input. They belong to the file of inputs and not to this page,
 * so a page that is written again finds them, and saves them even for answers that it no longer shows.
 */
const edits = {
  prefix: `jsonrail:1:${data.job}:`,
  given: new Map(data.labels.map((label) => [`${label.id} ${label.input}`, label])),
  // What the browser has refused to keep lasts at least as long as the page.
  unkept: new Map(),

  read(key) {
    try {
      return this.unkept.get(key) ?? JSON.parse(localStorage.getItem(this.prefix + key));
    } catch {
      return null;
    }
  },

  write(key, entry) {
    try {
      localStorage.setItem(this.prefix + key, JSON.stringify(entry));
      this.unkept.delete(key);
    } catch {
      this.unkept.set(key, structuredClone(entry));
    }
  },

  /** Return an input's entry, unless it holds nothing unsaved and the command has been given another label since. */
  entry(key) {
    const entry = this.read(key);
    const given = JSON.stringify(this.given.get(key));
    const hasUnsaved = entry?.label?.checked.length && !entry.isSaved;
    return entry?.label && (hasUnsaved || !given || given === entry.given) ? entry : null;
  },

  entries() {
    let keys = [];
    try {
      keys = Object.keys(localStorage).filter((key) => key.startsWith(this.prefix));
    } catch {
      // The browser allows no storage, so all the entries are among the unkept ones.
    }
    keys = new Set([...keys.map((key) => key.slice(this.prefix.length)), ...this.unkept.keys()]);
    return [...keys].sort().map((key) => [key, this.entry(key)]).filter(([, entry]) => entry);
  },

  keyOf: (answer) => `${answer.id} ${answer.input}`,

  keep(answer, tree) {
    const key = this.keyOf(answer);
    const given = JSON.stringify(this.given.get(key));
    this.write(key, { label: labelOf(answer, tree), tree, from: answer.hash, given, isSaved: false });
  },

  /** Return an answer's tree with the edits so far. */
  treeOf(answer) {
    const entry = this.entry(this.keyOf(answer));
    if (!entry?.label.checked.length && entry?.from !== answer.hash) return writtenTree(answer);
    if (entry.from === answer.hash) return entry.tree;
    // The page has another answer now, or another output. Its evidence holds only where the values are the same.
    const tree = writtenTree(entry.label);
    const written = new Map([...rowsOf(writtenTree(answer))].map((row) => [row.pointer, row.node]));
    for (const { node, pointer } of rowsOf(tree)) {
      const now = written.get(pointer);
      if (now?.kind !== node.kind || now.json !== node.json) delete node.origin;
    }
    return tree;
  },

  /** Return the labels file: what the command was given, and every edit since. */
  file() {
    const labels = new Map([...this.given, ...this.entries().map(([key, entry]) => [key, entry.label])]);
    const lines = [...labels.values()].filter((label) => label.checked.length).map(({ id, input, value, checked }) =>
      `\n  {"id": ${id}, "input": ${JSON.stringify(input)}, "value": ${value}, "checked": ${JSON.stringify(checked)}}`);
    return `{"format": "${data.format}", "version": ${data.version}, "labels": [${lines.join(",")}\n]}\n`;
  },

  markSaved() {
    for (const [key, entry] of this.entries()) this.write(key, { ...entry, isSaved: true });
  },
};
