"use strict";
// Text from cases and compilers reaches the page only as text nodes.

const ROWS_PER_PAGE = 200;
const tests = JSON.parse(document.getElementById("data").textContent);
const filters = document.getElementById("filters");
const grid = document.getElementById("grid");
const more = document.getElementById("more");
const detail = document.getElementById("detail");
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
    test.text ??= [test.id, test.kind, test.said, test.group].join(" ").toLowerCase();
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
  const onclick = () => showTest(test);
  return make("td", {}, make("button", { className, onclick, title: test.said ?? "" }, label(test)));
}

function facts(test) {
  const card = test.group && document.getElementById(`bug-${test.group}`);
  const stages = Object.entries(test.stages ?? {}).map(([name, seconds]) => `${name} ${seconds} s`);
  return [
    ["Outcome", label(test) + (test.blocking ? ", blocking" : "")],
    ["Stage", test.stage],
    ["Bug", card && make("a", { href: `#${card.id}`, onclick: () => showCard(card) }, test.group)],
    ["Time", `${test.seconds ?? 0} s${test.cached ? ", cached" : ""}`],
    ["Stages", stages.join(", ")],
    ["Max error", test.error],
    ...Object.entries(test.metrics ?? {}).map(([name, value]) => [name.replace("_", " "), `${value}`]),
    ...(test.files ?? []).map(([name, href]) => ["File", make("a", { href }, name)]),
    ...(test.notes ?? []).map((note) => ["Note", note]),
  ].filter(([, value]) => value);
}

function showTest(test) {
  const list = facts(test).flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]);
  const parts = [
    make("h3", {}, test.id),
    test.said && make("pre", { className: "message" }, test.said),
    make("dl", {}, ...list),
    test.log && make("div", { className: "listing" }, make("pre", {}, test.log)),
  ];
  detail.lastElementChild.replaceChildren(...parts.filter(Boolean));
  detail.showModal();
}

function showCard(card) {
  detail.close();
  if (card instanceof HTMLDetailsElement) card.open = true;
}

function filterBy(name, value) {
  for (const field of filters.querySelectorAll("[name]")) field.value = field.name === name ? value : "";
  drawGrid();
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
  const target = event.target.closest("[data-filter], [data-test], [data-copy]");
  if (!target) return;
  const { filter, value, test: id } = target.dataset;
  if (filter) return filterBy(filter, value);
  event.preventDefault();
  if (id) showTest(tests.find((test) => test.id === id));
  else copy(target);
});
document.getElementById("operator-search")?.addEventListener("input", ({ target }) => {
  for (const row of document.querySelectorAll("#support tbody tr")) {
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(target.value.toLowerCase());
  }
});
document.getElementById("clear").addEventListener("click", () => filterBy());
filters.addEventListener("input", drawGrid);
filters.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", drawNextPage);
drawGrid();
showCard(document.getElementById(location.hash.slice(1)));
