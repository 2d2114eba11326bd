// The zoomable timeline. Only the rows in sight are in the document, so a trace of any length stays quick.
// Text from the trace enters the page as text nodes alone.

const byId = (id) => document.getElementById(id);
const { wall, rows: allRows, path } = JSON.parse(byId("data").textContent);
const list = byId("spans");
const axis = byId("axis").querySelector(".track");
const ROW = parseFloat(getComputedStyle(list).getPropertyValue("--row"));
const WHOLE = wall || 1;
const NARROWEST = WHOLE / 1e6;

const spans = new Map(allRows.map((row) => [row.id, { ...row, path: [] }]));
for (const [start, end, id] of path) if (spans.get(id).critical) spans.get(id).path.push([start, end]);

let rows = [...spans.values()];
let selected = null;
let view = { start: 0, length: WHOLE };

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const across = (time) => (time - view.start) / view.length;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  for (const child of children) made.append(child); // a string becomes a text node
  return made;
}

// Drawing

function bar(ink, start, end) {
  if (across(end) < 0 || across(start) > 1) return [];
  const [left, right] = [start, end].map((time) => 100 * clamp(across(time), 0, 1));
  const made = element("i", `bar ${ink}`);
  made.style.left = `min(${left}%, 100% - 2px)`;
  made.style.width = `${right - left}%`;
  return [made];
}

function barsOf(row) {
  const writing = row.start + row.silent;
  return [
    ...(row.silent ? bar("silent", row.start, writing) : []),
    ...(row.silent && writing >= row.end ? [] : bar(row.activity, writing, row.end)),
    ...row.path.flatMap(([start, end]) => bar("path", start, end)),
  ];
}

// The run's own row holds the whole critical path, at no more than one bar a pixel.
function barsOfRun() {
  const pixel = view.length / (axis.clientWidth || 1);
  let reached = -Infinity;
  const bars = path.flatMap(([start, end, id]) => {
    if (end < reached + pixel) return [];
    reached = end;
    return bar(spans.get(id).activity, start, end);
  });
  return [...bars, ...bar("path", 0, wall)];
}

function rowElement(row, index) {
  const name = element("span", "name", element("span", "", row.name));
  if (row.outcome !== "ok") name.append(element("span", row.bad ? "bad" : "aside", row.outcome));
  name.style.setProperty("--depth", clamp(row.depth - 1, 0, 8));
  name.title = row.name;
  const track = element("div", "track", ...(row.depth ? barsOf(row) : barsOfRun()));
  const made = element("div", row.depth > 1 ? "row" : "row top", name, track, element("span", "length", row.length));
  Object.assign(made, { id: `span-${row.id}`, role: "option", ariaSelected: String(row === selected) });
  Object.assign(made, { ariaPosInSet: index + 1, ariaSetSize: rows.length });
  made.style.top = `${index * ROW}px`;
  return made;
}

function ticks() {
  const least = view.length / Math.max(1, axis.clientWidth / 80);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((each) => each >= least);
  const digits = clamp(-Math.floor(Math.log10(step)), 0, 12);
  const made = [];
  for (let count = Math.ceil(view.start / step); across(count * step) < 0.95; count++) {
    made.push(element("span", "tick", `${(count * step).toFixed(digits)} s`));
    made.at(-1).style.left = `${100 * across(count * step)}%`;
  }
  return made;
}

function draw() {
  byId("rows").style.height = `${rows.length * ROW}px`;
  const first = Math.max(0, Math.floor(list.scrollTop / ROW) - 10);
  const inSight = rows.slice(first, first + Math.ceil(list.clientHeight / ROW) + 20);
  byId("rows").replaceChildren(...inSight.map((row, offset) => rowElement(row, first + offset)));
  axis.replaceChildren(...ticks());
}

function describe(row) {
  const title = element("b", "", `${row.kind} ${row.name}: ${row.outcome}, ${row.length}`);
  const facts = row.facts.map(([name, fact]) => element("div", "", element("dt", "", name), element("dd", "", fact)));
  byId("detail").replaceChildren(title, element("dl", "facts", ...facts));
  if (row.content) byId("detail").append(Object.assign(element("pre", "", row.content), { tabIndex: 0 }));
  byId("detail").hidden = false;
}

// Moving about

function show(start, length) {
  length = clamp(length, NARROWEST, WHOLE);
  view = { start: clamp(start, 0, WHOLE - length), length };
  draw();
}

function zoom(factor, fixedAt = 0.5) {
  const length = clamp(view.length / factor, NARROWEST, WHOLE);
  show(view.start + (view.length - length) * fixedAt, length);
}

const pan = (share) => show(view.start + share * view.length, view.length);
const fit = ({ start, end }) => show(start - (end - start) * 0.05, (end - start) * 1.1);
const fitAll = () => show(0, WHOLE);

function select(row) {
  selected = row;
  const top = rows.indexOf(row) * ROW;
  list.scrollTop = clamp(list.scrollTop, top + ROW - list.clientHeight, top);
  list.setAttribute("aria-activedescendant", `span-${row.id}`);
  describe(row);
  draw();
}

const move = (count) => select(rows[clamp(rows.indexOf(selected) + count, 0, rows.length - 1)]);

function filter(criticalOnly) {
  byId("critical-only").checked = criticalOnly;
  rows = [...spans.values()].filter((row) => !criticalOnly || row.critical || !row.depth);
  draw();
}

const KEYS = {
  "+": () => zoom(2),
  "=": () => zoom(2),
  "-": () => zoom(0.5),
  0: fitAll,
  Enter: () => selected && fit(selected),
  ArrowLeft: () => pan(-0.2),
  ArrowRight: () => pan(0.2),
  ArrowUp: () => move(-1),
  ArrowDown: () => move(1),
  PageUp: () => move(-25),
  PageDown: () => move(25),
  Home: () => move(-Infinity),
  End: () => move(Infinity),
};

list.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
});

function onWheel(event) {
  const { left, width } = axis.getBoundingClientRect();
  if (event.ctrlKey || event.metaKey) zoom(2 ** (-event.deltaY / 200), clamp((event.clientX - left) / width, 0, 1));
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / width);
  else return;
  event.preventDefault();
}
list.addEventListener("wheel", onWheel, { passive: false });

// Rows are redrawn under the pointer, so the list itself takes the presses.
let draggedFrom = null;
list.addEventListener("pointerdown", (event) => {
  const row = event.target.closest("[role=option]");
  if (!row || event.button) return;
  list.setPointerCapture(event.pointerId);
  draggedFrom = event.clientX;
  select(spans.get(Number(row.id.slice("span-".length))));
  list.focus({ preventScroll: true });
});
list.addEventListener("pointermove", (event) => {
  if (draggedFrom === null) return;
  pan((draggedFrom - event.clientX) / axis.clientWidth);
  draggedFrom = event.clientX;
});
list.addEventListener("lostpointercapture", () => (draggedFrom = null));
list.addEventListener("dblclick", KEYS.Enter);
list.addEventListener("scroll", draw);
addEventListener("resize", draw);

byId("zoom-in").addEventListener("click", KEYS["+"]);
byId("zoom-out").addEventListener("click", KEYS["-"]);
byId("zoom-fit").addEventListener("click", fitAll);
byId("critical-only").addEventListener("change", (event) => filter(event.target.checked));

for (const link of document.querySelectorAll("[data-span]")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    filter(false);
    select(spans.get(Number(link.dataset.span)));
    fit(selected);
    list.focus();
  });
}

filter(false);
