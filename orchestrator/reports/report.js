"use strict";
// Text from cases and compilers reaches the page only as text nodes.
// All that can be linked to is in the address, as #PLACE?NAME=VALUE, and the page is drawn from it.

const ROWS_PER_PAGE = 200;
const tests = JSON.parse(document.getElementById("data").textContent);
const filters = document.getElementById("filters");
const grid = document.getElementById("grid");
const more = document.getElementById("more");
const detail = document.getElementById("detail");
const operatorSearch = document.getElementById("operator-search");
const fields = [...filters.querySelectorAll("[name]")];
let drawnFor = null;
let rows = [];
let backends = [];

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function urgency(test) {
  if (test.blocking) return 2;
  return ["passed", "skipped"].includes(test.outcome) ? 0 : 1;
}

function label(test) {
  if (test.planted && test.outcome === "passed") return "caught";
  return [test.outcome.replace("_", " "), test.kind].filter(Boolean).join(" · ");
}

function matching() {
  const wanted = Object.fromEntries(new FormData(filters));
  const words = wanted.text.toLowerCase().split(/\s+/).filter(Boolean);
  const exact = ["suite", "backend", "group", "operator"].filter((name) => wanted[name]);
  return tests.filter((test) => {
    test.text ??= [test.id, test.kind, test.said, test.group, test.bug, test.culprit].join(" ").toLowerCase();
    const outcome = wanted.outcome === "blocking" ? test.blocking : test.outcome === wanted.outcome;
    return (
      (outcome || !wanted.outcome) &&
      exact.every((name) => test[name] === wanted[name]) &&
      words.every((word) => test.text.includes(word))
    );
  });
}

function drawGrid() {
  const found = matching();
  const byName = new Map();
  for (const test of found) {
    if (!byName.has(test.row)) byName.set(test.row, { name: test.row, cells: new Map(), urgency: 0 });
    const row = byName.get(test.row);
    row.cells.set(test.backend ?? "", test);
    row.urgency = Math.max(row.urgency, urgency(test));
  }
  rows = [...byName.values()].sort((a, b) => b.urgency - a.urgency);
  backends = [...new Set(found.map((test) => test.backend ?? ""))].sort();
  const { group, operator, matching: output } = filters.elements;
  const scope = group.value ? ` in bug ${group.value}` : operator.value && ` for ${operator.value}`;
  output.value = `${found.length.toLocaleString("en")} of ${tests.length.toLocaleString("en")} tests${scope}`;
  grid.tHead.replaceChildren(make("tr", {}, ...["Case", ...backends].map((name) => make("th", {}, name))));
  grid.tBodies[0].replaceChildren();
  drawNextPage();
}

function drawNextPage() {
  const body = grid.tBodies[0];
  for (const row of rows.slice(body.rows.length, body.rows.length + ROWS_PER_PAGE)) {
    const cells = backends.map((backend) => cell(row.cells.get(backend)));
    body.append(make("tr", {}, make("th", {}, row.name), ...cells));
  }
  more.hidden = body.rows.length >= rows.length;
  more.textContent = `Show more (${(rows.length - body.rows.length).toLocaleString("en")} cases left)`;
}

function cell(test) {
  if (!test) return make("td", {});
  const className = `chip ${test.outcome}${test.blocking ? " blocking" : ""}`;
  const onclick = () => go(changed({ test: test.id }, "tests"));
  const box = make("td", {}, make("button", { className, onclick, title: test.said ?? "" }, label(test)));
  box.dataset.head = test.backend ?? "";
  return box;
}

function facts(test) {
  const card = test.group && document.getElementById(`bug-${test.group}`);
  const stages = Object.entries(test.stages ?? {}).map(([name, seconds]) => `${name} ${seconds} s`);
  return [
    ["Outcome", label(test) + (test.blocking ? ", blocking" : "")],
    ["Stage", test.stage],
    ["Cause", card && make("a", { href: `#${card.id}` }, test.group)],
    ["Bug", test.bug !== test.group && test.bug],
    ["Culprit", test.culprit],
    ["Time", `${test.seconds ?? 0} s${test.cached ? ", cached" : ""}`],
    ["Stages", stages.join(", ")],
    ["Max error", test.error],
    ...Object.entries(test.metrics ?? {}).map(([name, value]) => [name.replace("_", " "), `${value}`]),
    ...(test.measures ?? []),
    ...(test.changes ?? []).map((change) => ["Change", change]),
    ...(test.files ?? []).map(([name, href]) => ["File", make("a", { href }, name)]),
    ...(test.notes ?? []).map((note) => ["Note", note]),
  ].filter(([, value]) => value);
}

function showTest(test) {
  const list = facts(test).flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]);
  const parts = [
    make("h3", {}, make("a", { href: `#tests?${new URLSearchParams({ test: test.id })}` }, test.id)),
    test.said && make("pre", { className: "message" }, test.said),
    make("dl", {}, ...list),
    test.log && logOf(test),
  ];
  detail.lastElementChild.replaceChildren(...parts.filter(Boolean));
  if (!detail.open) detail.showModal();
}

function logOf(test) {
  const title = make("span", {}, "Log ", make("small", {}, test.rest ?? ""));
  const head = make("p", {}, title, make("button", { className: "copy" }, "Copy"));
  return make("div", { className: "listing log" }, head, make("pre", {}, test.log));
}

function address() {
  const [place, ...query] = location.hash.slice(1).split("?");
  return { place, values: new URLSearchParams(query.join("?")) };
}

function changed(changes, place = address().place) {
  const { values } = address();
  for (const [name, value] of Object.entries(changes)) {
    if (value) values.set(name, value);
    else values.delete(name);
  }
  return `#${place}${`${values}` && "?"}${values}`;
}

function go(hash, { replace = false, scroll = false } = {}) {
  history[replace || hash === location.hash ? "replaceState" : "pushState"]("visited", "", hash);
  draw(scroll);
}

function elementAt(place) {
  // A bug's own id leads to the card of its cause.
  const group = tests.find((test) => `bug-${test.bug}` === place)?.group;
  return document.getElementById(place) ?? document.getElementById(`bug-${group}`);
}

function draw(scroll) {
  const { place, values } = address();
  for (const field of fields) {
    const value = values.get(field.name) ?? "";
    // A link from another run may name a backend that this one lacks.
    if (field.options && ![...field.options].some((x) => x.value === value)) field.add(new Option(value));
    if (field.value !== value) field.value = value;
  }
  const wanted = JSON.stringify(fields.map((field) => field.value));
  if (wanted !== drawnFor) drawGrid();
  drawnFor = wanted;
  if (operatorSearch) drawSupport(values.get("search") ?? "");
  const test = tests.find((test) => test.id === values.get("test"));
  if (test) showTest(test);
  else detail.close();
  const element = elementAt(place);
  if (element instanceof HTMLDetailsElement) element.open = true;
  if (scroll) element?.scrollIntoView();
}

function drawSupport(text) {
  if (operatorSearch.value !== text) operatorSearch.value = text;
  for (const row of document.querySelectorAll("#support tbody tr")) {
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(text.toLowerCase());
  }
}

function toggle(card) {
  card.open = !card.open;
  if (card.open) go(changed({}, card.id));
  // "#" alone would scroll to the top on a reload.
  else if (elementAt(address().place) === card) go(changed({}, card.closest("section").id), { replace: true });
}

function edit(name, field, place) {
  // One step back undoes a whole word, and not its last letter.
  const replace = field.type === "search" && address().values.has(name);
  go(changed({ [name]: field.value }, place), { replace });
}

async function copy(button) {
  const listing = button.closest(".listing").querySelector("pre");
  try {
    await navigator.clipboard.writeText(listing.textContent);
    button.textContent = "Copied";
  } catch {
    // A CI server without HTTPS gives its pages no clipboard.
    getSelection().selectAllChildren(listing);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

document.addEventListener("click", (event) => {
  const target = event.target.closest('a[href^="#"], .card > summary, .copy');
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (target.matches(".copy")) copy(target);
  else if (target.matches("summary")) toggle(target.parentElement);
  else go(target.hash, { scroll: !target.matches(".test") });
});
operatorSearch?.addEventListener("input", () => edit("search", operatorSearch, "support"));
filters.addEventListener("input", ({ target }) => edit(target.name, target, "tests"));
filters.addEventListener("submit", (event) => event.preventDefault());
document.getElementById("clear").addEventListener("click", () => go("#tests"));
document.getElementById("close").addEventListener("click", () => go(changed({ test: "" })));
detail.addEventListener("cancel", () => go(changed({ test: "" })));
more.addEventListener("click", drawNextPage);
// The browser itself scrolls back to where a visited address was left.
addEventListener("hashchange", () => go(location.hash || "#", { replace: true, scroll: !history.state }));
draw(true);
