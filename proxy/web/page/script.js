"use strict";

// Text from a model or a client only ever becomes a text node.

const byId = (id) => document.getElementById(id);
// A page opened as http://user:key@host cannot fetch a relative URL.
const api = (path) => `${location.origin}${location.pathname}/${path}`;
const chosen = () => location.hash.slice(1);
const LEGEND = {
  call: "call",
  broken: "breaks its schema",
  unsent: "call, not sent whole",
  rejected: "rejected",
  markup: "markup",
  reasoning: "reasoning",
  ours: "given in the prompt",
};
const ENDINGS = {
  stop: "",
  length: "cut off at the token limit",
  waiting: "no answer from the engine",
  writing: "still being written",
  refused: "refused",
  broken: "broken off",
  timeout: "no answer in time",
  failed: "failed",
};
const OPEN_MESSAGES = 3;
const LONG_TEXT = 1000;
const MANY_LINES = 15;
const SHORT_OPTION = 60;
const ERROR_TIME = 8000;
const PREVIEW = 80;
const FIGURE_KEYS = ["mode", "model", "tool", "figure"];
const rows = new Map();

function element(tag, className, children = []) {
  const node = document.createElement(tag);
  node.className = className;
  for (const child of [children].flat()) if (child) node.append(child);
  return node;
}

const fill = (id, children) => byId(id).replaceChildren(element("div", "", children));
const block = (label, className, text) => element("div", "", [element("h4", "", label), element("pre", className, text)]);
const remark = (text) => element("p", "remark", text);
const badge = (state) => (state === "ok" ? "" : element("em", state, state === "running" ? "in progress" : state));

function folded(title, children, isOpen = false) {
  const node = element("details", "", [element("summary", "", title), ...children]);
  node.open = isOpen;
  return node;
}

const isLong = (text) => text.length > LONG_TEXT || text.split("\n").length > MANY_LINES;

function foldedWithPreview(label, text, whole) {
  const node = folded(label, [whole]);
  node.firstChild.append(element("span", "preview", `: ${text.length.toLocaleString()} characters, ${text.trim().slice(0, PREVIEW)}…`));
  return node;
}

function foldedIfLong(label, className, text) {
  return isLong(text) ? foldedWithPreview(label, text, element("pre", className, text)) : block(label, className, text);
}

function hasSelectionIn(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

async function load(path) {
  const response = await fetch(api(path), { signal: AbortSignal.timeout(15000) });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw Object.assign(new Error(body?.error?.message ?? `HTTP ${response.status}`), { status: response.status });
}

// One turn

function stretch([kind, text]) {
  const span = element("span", kind, text);
  return isLong(text) ? foldedWithPreview(LEGEND[kind] ?? kind, text, span) : span;
}

function attempt(one, isRunning) {
  const isUsed = one.used.length > 0;
  const use = isUsed ? `used: ${one.used.join(", ")}` : "not used";
  const verdict = (isUsed || !isRunning) && element("em", isUsed ? "used" : "unused", use);
  const name = [one.title, ENDINGS[one.ending] ?? one.ending].filter(Boolean).join(", ");
  const spans = one.stretches.map(stretch);
  const written = [
    one.parsed_reasoning && foldedIfLong("Reasoning, as the engine parsed it", "reasoning", one.parsed_reasoning),
    spans.length && element("pre", "", spans),
    ...one.parsed_calls.map((call) => foldedIfLong(`Call to ${call.name}, as the engine parsed it`, "parsed", call.text)),
  ].filter(Boolean);
  const additions = one.additions.map(({ name, text }) => foldedIfLong(name, "added", text));
  return element("div", "attempt", [
    element("h4", "", [name, " ", verdict]),
    one.why && element("p", "remark why", `${one.why} ${one.reason}`.trim()),
    additions.length && folded("What toolmend added to the request", additions),
    ...written,
    !written.length && ["stop", "length"].includes(one.ending) && remark("It was empty."),
    one.refused_because && element("p", "remark refusal", one.refused_because),
    one.error && foldedIfLong("Error", "error", one.error),
  ]);
}

function received({ kind, label, text, problem }) {
  if (kind === "end") return element("h4", "end", `${label}: ${text}`);
  if (kind === "error") return foldedIfLong(label ? `Error: ${label}` : "Error", "error", text);
  if (kind !== "call") return foldedIfLong({ content: "Content", reasoning: "Reasoning" }[kind] ?? label, kind, text);
  return problem ? foldedIfLong(`Call: ${label} (${problem})`, "broken", text) : foldedIfLong(`Call: ${label}`, "call", text);
}

function result(turn) {
  const nothing = remark(turn.state === "running" ? "Nothing yet." : "Nothing.");
  const hasChoices = turn.received.some((part) => part.choice > 0);
  const startsChoice = (part, at) => hasChoices && part.kind !== "error" && part.choice !== turn.received[at - 1]?.choice;
  return [
    turn.status ? element("h4", "status", `HTTP ${turn.status}`) : nothing,
    ...turn.received.flatMap((part, at) => [
      startsChoice(part, at) && element("h4", "choice", `Choice ${part.choice + 1}`),
      received(part),
    ]),
    turn.ids.length && element("p", "remark ids", `Ids: ${turn.ids.join(", ")}`),
  ];
}

function message({ role, answers, reasoning, text, calls }) {
  return element("div", "", [
    reasoning && foldedIfLong(`${role}, reasoning`, "message reasoning", reasoning),
    (text || !calls.length) && foldedIfLong(answers ? `result of ${answers}` : role, "message", text),
    ...calls.map((call) => foldedIfLong(`${role}, call to ${call.name}`, "message", call.text)),
  ]);
}

const isShort = (option) => option.text.length <= SHORT_OPTION && !option.text.includes("\n");

function request({ messages, tools, prompts, options, body, mode }) {
  if (!messages.length) return body ? [folded("The request", [element("pre", "", body)], true)] : [];
  const blocks = messages.map(message);
  const earlier = blocks.splice(0, blocks.length - OPEN_MESSAGES);
  const rendered = prompts.map(({ title, text, absent }) =>
    absent ? remark(`${title}: ${absent}`) : block(prompts.length > 1 ? title : "", "prompt", text),
  );
  return [
    folded(`Messages (${messages.length})`, [earlier.length && folded(`${earlier.length} earlier`, earlier), ...blocks], true),
    folded(`Tools (${tools.length})`, tools.map(({ name, text }) => folded(name, [element("pre", "tool", text)]))),
    ...options.filter((one) => !isShort(one)).map(({ name, text }) => folded(name, [element("pre", "option", text)])),
    mode === "mend" && folded("Rendered prompt", rendered.length ? rendered : [remark("No request has been sent to the engine.")]),
  ];
}

function render(turn) {
  byId("title").replaceChildren(turn.model || "(no model)", " ", badge(turn.state));
  const facts = [turn.id, turn.trace_id && `trace ${turn.trace_id}`, turn.api, turn.engine, new Date(turn.time).toLocaleString()];
  byId("facts").textContent = facts.filter(Boolean).join(" · ");
  const options = (turn.options ?? []).map((one) => `${one.name}: ${isShort(one) ? one.text : "see below"}`);
  byId("options").textContent = options.join(" · ");
  byId("download").hidden = !turn.has_recording;
  byId("notes").replaceChildren(...turn.notes.map(({ state, text }) => element("li", state, isLong(text) ? foldedWithPreview("A long note", text, element("pre", "", text)) : text)));
  byId("raw").parentNode.hidden = turn.mode === "observe";
  byId("sides").hidden = byId("request").hidden = !turn.attempts;
  if (!turn.attempts) return;
  const attempts = turn.attempts.map((one) => attempt(one, turn.state === "running"));
  fill("raw", attempts.length ? attempts : remark("No reply has come from the model."));
  const kinds = new Set(turn.attempts.flatMap((one) => one.stretches.map(([kind]) => kind)));
  const legend = Object.entries(LEGEND).filter(([kind]) => kinds.has(kind));
  byId("legend").replaceChildren(...legend.map(([kind, label]) => element("span", kind, label)));
  fill("result", result(turn));
  fill("request", request(turn));
}

// A turn in progress is drawn again and again, which must not undo what its reader has opened, focused or selected.
function renderInPlace(turn) {
  if (hasSelectionIn(byId("turn"))) {
    isStale = true;
    return;
  }
  const label = (summary) => summary.firstChild.textContent;
  const summaries = () => [...byId("turn").querySelectorAll("summary")];
  const place = (summary, at, all) => `${label(summary)} ${all.slice(0, at).filter((one) => label(one) === label(summary)).length}`;
  const state = (summary) => ({ isOpen: summary.parentNode.open, hasFocus: summary === document.activeElement });
  const before = new Map(summaries().map((summary, at, all) => [place(summary, at, all), state(summary)]));
  render(turn);
  summaries().forEach((summary, at, all) => {
    const was = before.get(place(summary, at, all));
    if (was) summary.parentNode.open = was.isOpen;
    if (was?.hasFocus) summary.focus({ preventScroll: true });
  });
}

let shownKey = null;
let isStale = false;

// A turn that the page has picked leaves the totals open. One that the reader has chosen folds them.
async function show({ isPicked = false } = {}) {
  const key = chosen();
  const isNew = key !== shownKey;
  markChosen();
  let turn = null;
  let failure = null;
  try {
    if (key) turn = await (await load(`turns/${encodeURIComponent(key)}`)).json();
  } catch (error) {
    failure = error;
  }
  if (key !== chosen()) return;
  shownKey = key;
  isStale = failure ? failure.status !== 404 : turn?.state === "running";
  if (turn) (isNew ? render : renderInPlace)(turn);
  byId("turn").hidden = !turn;
  byId("absent").textContent = !failure ? "" : failure.status ? failure.message : `This turn could not be loaded: ${failure.message}`;
  if (!isNew) return;
  byId("error").textContent = "";
  byId("tables").style.height = "";
  if (!isPicked) byId("totals").open = !key;
  document.querySelector("main").scrollTop = 0;
}

let errorTimer = null;

async function download() {
  const key = chosen();
  clearTimeout(errorTimer);
  byId("error").textContent = "";
  try {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(await (await load(`turns/${key}/recording`)).blob());
    link.download = `turn-${key}.jsonl`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60000);
  } catch (error) {
    byId("error").textContent = `Nothing was downloaded. ${error.message}`;
    errorTimer = setTimeout(() => (byId("error").textContent = ""), ERROR_TIME);
  }
}

// The list

function describe(link, turn) {
  const summary = [new Date(turn.time).toLocaleTimeString(), turn.calls.join(", ") || turn.outcome].join(" · ");
  const reason = turn.reason && element("span", "reason", turn.reason);
  link.replaceChildren(element("b", "", turn.model || "(no model)"), element("small", "", summary), badge(turn.state), reason);
  link.title = turn.reason;
  link.dataset.state = turn.state;
}

function row(turn) {
  const link = element("a", "");
  link.href = `#${turn.key}`;
  describe(link, turn);
  return element("li", "", link);
}

let revealedKey = null;

// The list is a single stop for Tab, at the chosen row. The arrow keys move within it.
function markChosen() {
  const stop = rows.get(chosen()) ?? byId("turns").firstChild;
  for (const [key, node] of rows) {
    node.firstChild.setAttribute("aria-current", key === chosen());
    node.firstChild.tabIndex = node === stop ? 0 : -1;
  }
  if (revealedKey === chosen() || !rows.has(chosen())) return;
  revealedKey = chosen();
  stop.scrollIntoView({ block: "nearest" });
}

function moveInList(event) {
  const item = event.target.closest("li");
  const pane = byId("turns");
  const next = { ArrowDown: item.nextSibling, ArrowUp: item.previousSibling, Home: pane.firstChild, End: pane.lastChild }[event.key];
  if (!next) return;
  event.preventDefault();
  next.firstChild.focus();
}

function enterTurn(event) {
  const isByKeyboard = event.detail === 0;
  if (isByKeyboard) setTimeout(() => document.querySelector("main").focus());
}

// Rows are added and removed, never rebuilt, and one that is in view or has the focus stays where it is.
function list(turns, isAfresh) {
  const pane = byId("list");
  const view = pane.getBoundingClientRect();
  const isInView = (node) => node.getBoundingClientRect().bottom > view.top && node.getBoundingClientRect().top < view.bottom;
  const isInUse = (node) => isInView(node) || node.contains(document.activeElement);
  const anchor = pane.scrollTop > 0 && !isAfresh && [...byId("turns").children].find(isInView);
  const before = anchor && anchor.getBoundingClientRect().top;
  const keys = new Set(turns.map((turn) => turn.key));
  const leaving = [...rows].filter(([key, node]) => isAfresh || !(keys.has(key) || isInUse(node)));
  for (const [key, node] of leaving) {
    node.remove();
    rows.delete(key);
  }
  for (const [key, node] of rows) node.classList.toggle("gone", !keys.has(key));
  for (const turn of turns.toReversed()) {
    const link = rows.get(turn.key)?.firstChild;
    if (link && link.dataset.state !== turn.state) describe(link, turn);
    if (link) continue;
    rows.set(turn.key, row(turn));
    byId("turns").prepend(rows.get(turn.key));
  }
  if (anchor) pane.scrollTop += anchor.getBoundingClientRect().top - before;
  if (isAfresh) pane.scrollTop = 0;
  markChosen();
}

let asked = 0;
let listedFor = null;

// The address holds what the list is narrowed to, so that a reload or a link keeps it.
function narrow(changes) {
  const address = new URL(location.href);
  for (const [name, value] of Object.entries(changes)) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  history.replaceState(null, "", address);
  return refresh();
}

function narrowToFigure(figure) {
  byId("search").value = "";
  byId("filter").selectedIndex = 0;
  history.replaceState(null, "", Object.assign(new URL(location.href), { hash: "" })); // so that its first turn is picked
  return narrow({ q: "", show: "", ...Object.fromEntries(FIGURE_KEYS.map((name) => [name, figure[name]])) });
}

async function refresh() {
  const states = byId("filter").value.split(" ");
  const narrowed = new URLSearchParams(location.search);
  const query = narrowed.get("q") || narrowed.get("figure");
  const wanted = location.search;
  const ticket = ++asked;
  try {
    const [found, totals] = await Promise.all([`turns?${narrowed}`, "totals"].map(async (path) => (await load(path)).json()));
    if (ticket !== asked) return;
    const turns = found.filter((turn) => states.includes(turn.state));
    list(turns, wanted !== listedFor);
    listedFor = wanted;
    drawTotals(totals);
    describeFigure(Object.fromEntries(narrowed), totals, turns.length);
    byId("empty").textContent = rows.size ? "" : found.length || query ? "No turn matches." : "No turns yet. Send a request.";
    byId("offline").textContent = "";
    const picksFirst = !chosen() && turns.length > 0;
    if (picksFirst) history.replaceState(null, "", Object.assign(new URL(location.href), { hash: turns[0].key }));
    if (picksFirst || isStale) await show({ isPicked: true });
  } catch (error) {
    byId("offline").textContent = error.status ? error.message : `toolmend does not answer: ${error.message}`;
  }
}

async function poll() {
  await refresh();
  setTimeout(poll, 2000);
}

function followAddress() {
  const address = new URLSearchParams(location.search);
  byId("search").value = address.get("q") ?? "";
  byId("filter").selectedIndex = Math.max(0, [...byId("filter").options].findIndex((one) => one.value === address.get("show")));
}

byId("filter").addEventListener("change", ({ target }) => narrow({ show: target.selectedIndex && target.value }));
byId("search").addEventListener("input", ({ target }) => narrow({ q: target.value.trim() }));
byId("tables").addEventListener("click", ({ target }) => target.dataset.figure && narrowToFigure(JSON.parse(target.dataset.figure)));
byId("all-turns").addEventListener("click", () => narrowToFigure({}));
byId("download").addEventListener("click", download);
byId("turns").addEventListener("keydown", moveInList);
byId("turns").addEventListener("click", enterTurn);
addEventListener("hashchange", () => show());
addEventListener("popstate", () => {
  followAddress();
  if (location.search !== listedFor) refresh();
});
byId("tables").addEventListener("keydown", moveInTotals);
byId("since").addEventListener("click", () => (byId("tables").style.height = ""));
followAddress();
show();
poll();
