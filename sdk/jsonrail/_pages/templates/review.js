// The review page's editor. Text from a source or a model only ever goes into text nodes.

const byId = (id) => document.getElementById(id);
const sections = [...document.querySelectorAll(".jr-answer")];
const queue = [...document.querySelectorAll(".jr-queue button")];
const undoable = [];
// The current answer, its tree, the tree's rows, the current row, and the box in which that is being corrected.
let at = 0, tree, rows = [], cursor = 0, box = null;
// How many doubtful values each answer has had, and has left.
const counts = [];

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// What there is to check

const isOpen = (node) => node.kind !== "object" && !node.checked;

/** A value that the model did not give has no evidence, and needs a person as much as a doubtful one. */
function isDoubtful(node, answer = data.answers[at]) {
  return node.kind !== "object" && (node.origin === undefined || answer.doubts.has(node.origin));
}

function fieldNumber(node) {
  return data.answers[at].numbers.get(node.origin);
}

function count(index, itsTree) {
  const nodes = [...rowsOf(itsTree)].map((row) => row.node);
  const doubts = nodes.filter((node) => isDoubtful(node, data.answers[index]));
  const left = doubts.filter(isOpen).length;
  counts[index] = { all: doubts.length, left };
  const state = queue[index].lastElementChild;
  const isComplete = !nodes.some(isOpen);
  state.className = `jr-state jr-${left ? "doubtful" : isComplete ? "sure" : "middling"}`;
  state.textContent = left ? `${left} left` : isComplete ? "✓" : "partly";
  state.title = left ? "Doubtful values left" : isComplete ? "All checked" : "The doubtful values are checked";
}

function showProgress() {
  const sum = (name) => counts.reduce((total, each) => total + each[name], 0);
  const [all, done] = [sum("all"), sum("all") - sum("left")];
  byId("jr-progress").textContent = all ? `${done} of ${all} doubts settled` : "";
  byId("jr-progress-bar").style.width = `${all ? (100 * done) / all : 100}%`;
  const isUnsaved = edits.entries().some(([, entry]) => !entry.isSaved);
  byId("jr-save").classList.toggle("jr-unsaved", isUnsaved);
  byId("jr-warning").hidden = !(isUnsaved && edits.unkept.size);
  if (isUnsaved) byId("jr-saved").hidden = true;
}

// Showing an answer

function shownValue(json) {
  if (json === "null") return element("span", "jr-none", "no value");
  const text = json.startsWith('"') ? JSON.parse(json) : "";
  return text.trim() ? element("bdi", "", text) : element("span", "jr-literal", json);
}

function rowElement(row, index, fields) {
  const { node, parent } = row;
  const siblings = parent?.node.children ?? [];
  const name = node.key ?? (parent ? `item ${siblings.indexOf(node) + 1}` : "value");
  row.depth = parent ? parent.depth + 1 : node.kind === "object" ? -1 : 0;
  const isChecked = ![...rowsOf(node.kind === "object" ? node : { ...node, children: [] })].some((r) => isOpen(r.node));
  const tick = element("button", "jr-tick");
  Object.assign(tick, { type: "button", tabIndex: -1, title: isChecked ? "Checked" : "Accept" });
  tick.dataset.action = "toggle";
  const made = element("div", "jr-row", tick, element("bdi", "jr-pointer", name));
  Object.assign(made, { tabIndex: -1, title: row.shape.description ?? "" });
  Object.assign(made.dataset, { index, pointer: row.pointer });
  made.style.setProperty("--jr-depth", Math.min(row.depth, 6));
  made.classList.toggle("jr-group", node.kind === "object");
  made.classList.toggle("jr-checked", isChecked);
  made.classList.add(isDoubtful(node) ? "jr-doubtful" : "jr-sure");
  if (node.kind === "object") return made;

  // The page's own list of fields has each value's confidence and the reasons for it.
  const field = fields[fieldNumber(node) - 1];
  const part = (name) => field?.querySelector(name).cloneNode(true) ?? element("span", name.slice(1));
  const isCorrected = node.was !== undefined && node.was !== jsonOf(node);
  const length = node.children?.length;
  const question = `${length || "No"} item${length === 1 ? "" : "s"}${node.checked ? "" : ". Is any missing or extra?"}`;
  const value = element("span", "jr-value", node.kind === "list" ? question : shownValue(node.json));
  value.dataset.action = node.kind === "list" ? "" : "edit";
  made.append(node.checked ? element("span", "jr-verdict", isCorrected ? "corrected" : "checked") : part(".jr-confidence"));
  made.append(value);
  if (isCorrected) made.append(element("span", "jr-signs", element("span", "", "was ", shownValue(node.was))));
  else if (!node.checked) made.append(part(".jr-signs"));
  const lines = data.answers[at].uncovered.get(node.origin);
  if (lines && !node.checked) made.lastChild.prepend(element("span", "", `lines that look like missed items: ${lines}`));
  return made;
}

function render() {
  box = null;
  rows = [...rowsOf(tree)];
  const fields = [...sections[at].querySelector(".jr-fields").children];
  const elements = rows.map((row, index) => rowElement(row, index, fields));
  // The root of an object has nothing to show.
  elements[0].hidden = tree.kind === "object" && rows.length > 1;
  // Laying out a long list again would take a moment, so the rows that have not changed stay.
  const shown = [...byId("jr-rows").children];
  if (shown.length !== elements.length) byId("jr-rows").replaceChildren(...elements);
  else shown.forEach((each, index) => each.isEqualNode(elements[index]) || each.replaceWith(elements[index]));
  const open = new Set(rows.filter((row) => isOpen(row.node)).map((row) => `jr-f${fieldNumber(row.node)}`));
  for (const passage of sections[at].querySelectorAll("mark, .jr-box")) {
    passage.classList.toggle("jr-settled", ![...passage.classList].some((name) => open.has(name)));
  }
  count(at, tree);
  showProgress();
}

/** Show the source as its pages or as its text. */
function showPane(content) {
  for (const pane of sections[at].querySelectorAll(".jr-pane")) pane.hidden = !pane.contains(content);
}

function select(index) {
  const elements = byId("jr-rows").children;
  cursor = Math.max(elements[0].hidden ? 1 : 0, Math.min(index, rows.length - 1));
  for (const each of document.querySelectorAll(":is(.jr-row, mark, .jr-box).jr-current")) each.classList.remove("jr-current");
  const { node } = rows[cursor];
  const numbers = (node.kind === "object" ? node.children : [node]).map(fieldNumber).filter(Boolean);
  const passages = numbers.flatMap((number) => [...sections[at].querySelectorAll(`:is(mark, .jr-box).jr-f${number}`)]);
  for (const each of [elements[cursor], ...passages]) each.classList.add("jr-current");
  // The pages come first in the section, so a passage is shown on its page unless the person has asked for the text.
  const passage = passages.find((each) => each.matches(sections[at].prefersText ? "mark" : "*"));
  if (passage) showPane(passage);
  passage?.scrollIntoView({ block: "center", inline: "center" });
  elements[cursor].focus({ preventScroll: true });
  elements[cursor].scrollIntoView({ block: "nearest" });
  const disabled = { add: !listRow(), remove: !itemRow(), undo: !undoable.length };
  disabled.flip = disabled.zoom = !sections[at].querySelector(".jr-sheets");
  for (const button of document.querySelectorAll(".jr-keys button")) button.disabled = disabled[button.dataset.action];
  keepPlace();
}

function keepPlace() {
  edits.write("place", { key: edits.keyOf(data.answers[at]), pointer: rows[cursor].pointer, draft: box?.value });
}

function openAnswer(index, row) {
  sections[at].hidden = true;
  queue[at].classList.remove("jr-current");
  at = Math.max(0, Math.min(index, sections.length - 1));
  sections[at].hidden = false;
  queue[at].classList.add("jr-current");
  queue[at].scrollIntoView({ block: "nearest" });
  byId("jr-name").textContent = sections[at].querySelector("h2").textContent;
  showPane(sections[at].querySelector(".jr-sheets, .jr-source"));
  tree = edits.treeOf(data.answers[at]);
  render();
  select(row ?? nextOpen(-1) ?? 0);
}

/** Return the next row to check after this one, going round: a doubtful one if any is left. */
function nextOpen(after) {
  const order = rows.map((_, offset) => (after + 1 + offset) % rows.length).filter((index) => isOpen(rows[index].node));
  return order.find((index) => isDoubtful(rows[index].node)) ?? order[0];
}

function advance() {
  const next = nextOpen(cursor);
  if (next !== undefined) select(next);
  else if (at + 1 < sections.length) openAnswer(at + 1);
  else select(cursor);
}

// Changing an answer

function change(apply) {
  undoable.push({ at, cursor, tree: structuredClone(tree) });
  apply(rows[cursor]);
  edits.keep(data.answers[at], tree);
  render();
}

function check(node, isChecked = true) {
  for (const row of rowsOf(node)) row.node.checked = isChecked && row.node.kind !== "object";
}

/** Put another value in a node's place. It remembers what the model gave. */
function replace(node, other) {
  const was = node.was ?? (node.origin === undefined ? undefined : jsonOf(node));
  if (node.kind === "object" && other.kind === "object") {
    // A key that has been left out must be noted as absent, or the model's value would come back.
    const dropped = node.children.filter(({ key }) => !other.children.some((child) => child.key === key));
    other.children.push(...dropped.map(({ key }) => ({ kind: "scalar", json: "null", absent: true, key })));
  }
  Object.assign(node, { json: undefined, children: undefined, absent: false, was }, other);
}

function nearest(test) {
  let row = rows[cursor];
  while (row && !test(row)) row = row.parent;
  return row;
}

const itemRow = () => nearest((row) => row.parent?.node.kind === "list");
/** An item can be added to a list, and to a null that may be a list or an object. */
const listRow = () =>
  nearest(({ node, shape }) => node.kind === "list" || (node.json === "null" && blank(shape).kind !== "scalar"));

const MOMENTS = new Map([
  ["date", ["2026-01-31", /^\d{4}-\d\d-\d\d$/]],
  ["time", ["14:30:00", /^\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?$/]],
  ["date-time", ["2026-01-31T14:30:00", /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?$/]],
]);

/** Say how a row's value is typed: as a "choice", a "number", a "text", or as "json". */
function inputKind({ node, shape }) {
  if (node.kind !== "scalar") return "json";
  if (shape.choices) return "choice";
  if (shape.isNumber) return "number";
  return shape.types.includes("string") && (node.json === "null" || node.json.startsWith('"')) ? "text" : "json";
}

/** Drop the currency sign and the grouping marks of a number as a page prints it. Any other text stays invalid. */
function plainNumber(text) {
  const number = text.replace(/^(\s*-?)\s*\p{Sc}\s*|\p{Sc}\s*$/u, "$1").trim();
  const [, whole, mark, decimals] = /^(-?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\2\d{3})*)(?!\2)([.,]\d+)?$/.exec(number) ?? [];
  // A single comma or point before three digits may be a decimal mark, unless another follows.
  if (whole && (decimals || !/^[^.,]*[.,]\d+$/.test(whole))) return whole.replaceAll(mark, "") + (decimals ?? "").replace(",", ".");
  return number.replace(/^(-?\d+),(\d\d?|\d{4,})$/, "$1.$2").replace(/^(-?)0+(?=\d)/, "$1");
}

/** Return a date as a page prints it, such as "25/12/2018" or "March 3rd, 2024", in ISO form. Any other text stays. */
function plainDate(text) {
  const words = text.normalize("NFKC").toLowerCase().match(/[\p{L}\p{M}]+/gu) ?? [];
  const months = words.filter((word) => Object.hasOwn(data.months, word)).map((word) => String(data.months[word]));
  const parts = [...months, ...(text.match(/\d+/g) ?? [])];
  if (parts.length !== 3 || months.length > 1) return text;
  const year = parts.find((part) => part.length === 4);
  if (!year) throw new Error("Type the year with four digits, as in 2026-01-31.");
  const [first, second] = parts.filter((_, index) => index !== parts.indexOf(year)).map((part) => part.padStart(2, "0"));
  const isMonthFirst = months.length || parts[0] === year;
  const readings = new Set([`${year}-${first}-${second}`, ...(isMonthFirst ? [] : [`${year}-${second}-${first}`])]);
  const days = [...readings].filter(isRealDay);
  if (days.length > 1) throw new Error(`The day or the month may come first. Type ${days.join(" or ")}.`);
  return days[0] ?? text;
}

const isRealDay = (day) => new Date(day).toJSON()?.startsWith(day);

/** Return the JSON of what a person has typed, or throw an error that tells them what to type. */
function typedJson(typed, row) {
  const kind = inputKind(row);
  const text = typed.trim();
  if (kind === "choice" || !text) return text || "null";
  if (kind === "number") {
    const digits = plainNumber(text);
    const isWhole = !row.shape.types.includes("number");
    if ((isWhole ? /^-?\d+$/ : /^-?\d+(\.\d+)?([eE][+-]?\d+)?$/).test(digits)) return digits;
    const wanted = isWhole ? "a whole number such as 1234" : "a number such as 1234.5";
    throw new Error(`Type ${wanted}, with no mark between the thousands.`);
  }
  if (kind === "json") {
    const type = { list: "array", object: "object" }[treeOf(text, row.shape).kind];
    if (type ? row.shape.types.includes(type) : row.node.kind === "scalar" || text === "null") return text;
    throw new Error("The output has no such value here.");
  }
  const { format } = row.shape;
  if (!MOMENTS.has(format)) return JSON.stringify(text);
  const [example, pattern] = MOMENTS.get(format);
  const moment = format === "date" ? plainDate(text) : text;
  const whole = format === "time" ? `2000-01-01T${moment}` : moment;
  if (pattern.test(moment) && isRealDay(whole.slice(0, 10)) && new Date(whole).toJSON()) return JSON.stringify(moment);
  throw new Error(`Type it as in ${example}.`);
}

function startEditing(draft) {
  const row = rows[cursor];
  const kind = inputKind(row);
  const json = jsonOf(row.node);
  const plain = (each) => (each === "null" ? "" : kind !== "json" && each.startsWith('"') ? JSON.parse(each) : each);
  box = element(kind === "choice" ? "select" : "textarea", "");
  if (kind === "choice") box.append(...[...row.shape.choices, "null"].map((each) => new Option(plain(each) || "no value", each)));
  else Object.assign(box, { rows: 1, dir: "auto", placeholder: MOMENTS.get(row.shape.format)?.[0] ?? "" });
  box.setAttribute("aria-label", row.pointer || "value");
  box.value = kind === "choice" ? json : plain(json);
  box.dataset.unchanged = box.value;
  if (draft !== undefined) box.value = draft;
  const hint = element("span", "jr-signs", `Enter confirms${kind === "json" ? " this JSON" : ""}, and Esc cancels.`);
  hint.role = "status";
  const shown = byId("jr-rows").children[cursor];
  for (const each of shown.querySelectorAll(".jr-value, .jr-signs")) each.remove();
  shown.append(box, hint);
  box.addEventListener("input", keepPlace);
  focusBox();
  box.select?.();
  keepPlace();
}

/** Put the cursor in the box, with the words below it in view too. */
function focusBox() {
  box.focus();
  box.nextSibling.scrollIntoView({ block: "nearest" });
}

/** Take what is in the box as the checked value. Return false, and say why, if it cannot be one. */
function confirmBox() {
  let other = null;
  try {
    if (box.value !== box.dataset.unchanged) other = treeOf(typedJson(box.value, rows[cursor]), rows[cursor].shape);
  } catch (error) {
    Object.assign(box.nextSibling, { textContent: error.message, className: "jr-signs jr-problem" });
    focusBox();
    return false;
  }
  change(({ node }) => {
    if (other) replace(node, other);
    check(node);
  });
  return true;
}

function cancel() {
  render();
  select(cursor);
}

const actions = {
  up: () => select(cursor - 1),
  down: () => select(cursor + 1),
  previous: () => openAnswer(at - 1),
  next: () => openAnswer(at + 1),
  nextDoubt() {
    const here = nextOpen(cursor);
    const later = counts.map((_, offset) => (at + 1 + offset) % counts.length).find((index) => counts[index].left);
    if (here > cursor && isDoubtful(rows[here].node)) select(here);
    else if (later !== undefined) openAnswer(later);
  },
  accept() {
    // Accepting a list says nothing of the values of its items.
    change(({ node }) => (node.kind === "object" ? check(node) : (node.checked = true)));
    advance();
  },
  toggle() {
    const isChecked = !byId("jr-rows").children[cursor].matches(".jr-checked");
    change(({ node }) => (node.kind === "object" ? check(node, isChecked) : (node.checked = isChecked)));
    select(cursor);
  },
  acceptAll() {
    change(() => check(tree));
    advance();
  },
  edit() {
    // Words that are selected in the source are the correction.
    const selection = getSelection();
    const isInSource = sections[at].contains(selection.anchorNode) && ["text", "number"].includes(inputKind(rows[cursor]));
    startEditing((isInSource && String(selection).trim()) || undefined);
  },
  clear() {
    change(({ node, shape, parent }) => {
      const mayBeNull = shape.types.includes("null");
      const absent = !mayBeNull && node.key !== undefined && !parent.shape.required.includes(node.key);
      const isEmptyList = node.kind === "list" && !mayBeNull;
      replace(node, isEmptyList ? { children: [] } : { kind: "scalar", json: "null", absent });
      check(node);
    });
    advance();
  },
  add() {
    const row = listRow();
    if (!row) return;
    const { node, shape } = row;
    const before = nearest((each) => each.parent === row)?.node;
    let added = node;
    change(() => {
      if (node.kind === "scalar") replace(node, { ...blank(shape), checked: false });
      if (node.kind !== "list") return;
      added = blank(shapeIn(shape));
      node.children.splice(before ? node.children.indexOf(before) + 1 : node.children.length, 0, added);
    });
    const start = rows.findIndex((each) => each.node === added);
    select(rows.findIndex((each, index) => index >= start && each.node.kind !== "object"));
    if (rows[cursor].node.kind === "scalar") startEditing();
  },
  remove() {
    const row = itemRow();
    if (!row) return;
    const [list, index] = [row.parent.node, rows.indexOf(row)];
    change(() => {
      list.children.splice(list.children.indexOf(row.node), 1);
      // Only a list that is checked says that the model's other items are extra.
      list.checked = true;
    });
    select(index);
  },
  undo() {
    const last = undoable.pop();
    if (!last) return;
    edits.keep(data.answers[last.at], last.tree);
    openAnswer(last.at, last.cursor);
  },
  flip() {
    const section = sections[at];
    const [pages, text] = [section.querySelector(".jr-sheets"), section.querySelector(".jr-source")];
    if (!(pages && text)) return;
    section.prefersText = !pages.parentNode.hidden;
    showPane(section.prefersText ? text : pages);
    section.querySelector(section.prefersText ? "mark.jr-current" : ".jr-box.jr-current")?.scrollIntoView({ block: "center" });
  },
  zoom() {
    document.querySelector(".jr-answers").classList.toggle("jr-zoomed");
    select(cursor);
  },
  save() {
    const file = new Blob([edits.file()], { type: "application/json" });
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "labels.json" }).click();
    edits.markSaved();
    byId("jr-saved").hidden = false;
    showProgress();
  },
};

const KEYS = new Map(Object.entries({
  arrowup: "up", k: "up", arrowdown: "down", j: "down", arrowleft: "previous", arrowright: "next", d: "nextDoubt",
  enter: "accept", " ": "toggle", a: "acceptAll", e: "edit", f2: "edit", n: "clear", "+": "add", insert: "add",
  x: "remove", delete: "remove", u: "undo", t: "flip", z: "zoom", s: "save",
}));
const SHORTCUTS = new Map([["s", "save"], ["z", "undo"]]);

/** Before anything else happens, what is being typed is confirmed, or dropped if it is unchanged. */
function leaveBox() {
  if (box && box.value !== box.dataset.unchanged && !confirmBox()) return false;
  cancel();
  return true;
}

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const name = (event.ctrlKey || event.metaKey ? SHORTCUTS : KEYS).get(key);
  if (event.isComposing || event.altKey || !(rows.length || name === "save")) return;
  if (box && !(name === "save" && (event.ctrlKey || event.metaKey))) {
    if (key === "escape") cancel();
    if (key !== "enter" || event.shiftKey) return;
    event.preventDefault();
    if (!confirmBox()) return;
    advance();
    // The values of an item that has been added are typed one after another.
    const { node } = rows[cursor];
    if (node.origin === undefined && node.json === "null" && !node.checked) startEditing();
    return;
  }
  if (!name || (["enter", " "].includes(key) && event.target.matches("#jr-save, summary"))) return;
  event.preventDefault();
  // A key that is held down must not accept values that nobody has seen.
  if (event.repeat && !key.startsWith("arrow")) return;
  if (!box || leaveBox()) actions[name]();
});

// A click on a button would end the selection of the words that are to be the correction.
document.addEventListener("mousedown", (event) => event.target.closest("[data-action]") && event.preventDefault());

document.addEventListener("click", (event) => {
  const { target } = event;
  const [row, passage] = [target.closest(".jr-row"), target.closest("mark, .jr-box")];
  const name = target.closest("[data-action]")?.dataset.action;
  const index = queue.indexOf(target.closest("button"));
  if (target.closest(".jr-box")) event.preventDefault();
  const isAboutBox = box && row?.contains(box) && !name;
  if (isAboutBox || !(row || name || index >= 0 || (passage && getSelection().isCollapsed))) return;
  if (box && !leaveBox()) return;
  if (index >= 0) openAnswer(index);
  if (row) select(Number(row.dataset.index));
  const owner = passage ? rows.findIndex((each) => passage.matches(`.jr-f${fieldNumber(each.node)}`)) : -1;
  if (owner >= 0) select(owner);
  if (name) actions[name]();
});

addEventListener("beforeunload", (event) => byId("jr-warning").hidden || event.preventDefault());

// Another tab has changed an answer.
addEventListener("storage", ({ key }) => {
  const index = data.answers.findIndex((answer) => key === edits.prefix + edits.keyOf(answer));
  if (index >= 0) count(index, edits.treeOf(data.answers[index]));
  if (index === at) {
    const draft = box?.value;
    openAnswer(at, cursor);
    if (draft !== undefined) startEditing(draft);
  }
  showProgress();
});

function start() {
  const place = edits.read("place");
  for (const [index, answer] of data.answers.entries()) {
    Object.assign(answer, { doubts: new Set(answer.doubts), numbers: new Map(answer.numbers) });
    answer.uncovered = new Map(answer.uncovered);
    count(index, edits.treeOf(answer));
  }
  showProgress();
  if (!data.answers.length) return;
  const index = data.answers.findIndex((answer) => edits.keyOf(answer) === place?.key);
  openAnswer(index);
  const row = index < 0 ? -1 : rows.findIndex((each) => each.pointer === place.pointer);
  if (row >= 0) select(row);
  if (row >= 0 && place.draft !== undefined) startEditing(place.draft);
}

start();
