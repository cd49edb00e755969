"use strict";

// Text from a model or a client only ever becomes a text node.

const byId = (id) => document.getElementById(id);
// A page opened as http://user:key@host cannot fetch a relative URL.
const api = (path) => `${location.origin}${location.pathname}/${path}`;
const chosen = () => location.hash.slice(1);
const LEGEND = {
  call: "call",
  broken: "breaks its schema",
  unsent: "call, not sent",
  rejected: "rejected",
  markup: "markup",
  reasoning: "reasoning",
  ours: "written by toolmend",
};
const OPEN_MESSAGES = 3;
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

async function load(path) {
  const response = await fetch(api(path), { signal: AbortSignal.timeout(15000) });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw Object.assign(new Error(body?.error?.message ?? `HTTP ${response.status}`), { status: response.status });
}

// One turn

function attempt(reply, index, all) {
  const isUsed = reply.used.length > 0;
  const verdict = element("em", isUsed ? "used" : "unused", isUsed ? `used: ${reply.used.join(", ")}` : "not used");
  const ending = { length: "cut off at the token limit", stop: "" }[reply.finish] ?? reply.finish ?? "broken off";
  const name = [all.length > 1 ? `Attempt ${index + 1}` : "Reply", ending].filter(Boolean).join(", ");
  const spans = reply.stretches.map(([kind, text]) => element("span", kind, text));
  const parts = [
    reply.parsed_reasoning && block("Reasoning, as the engine parsed it", "reasoning", reply.parsed_reasoning),
    spans.length && element("pre", "", spans),
    ...reply.parsed_calls.map((call) => block(`Call to ${call.name}, as the engine parsed it`, "parsed", call.text)),
  ].filter(Boolean);
  const heading = element("h4", "", [name, " ", verdict]);
  return element("div", "attempt", [heading, ...(reply.why ? [remark(reply.why)] : []), ...(parts.length ? parts : [remark("It was empty.")])]);
}

function received({ kind, label, text, problem }) {
  if (kind === "end") return element("h4", "end", `${label}: ${text}`);
  if (kind === "error") return block(`Error: ${label}`, "error", text);
  if (kind !== "call") return block(kind === "content" ? "Content" : "Reasoning", kind, text);
  return problem ? block(`Call: ${label} (${problem})`, "broken", text) : block(`Call: ${label}`, "call", text);
}

function folded(title, children, isOpen = false) {
  const node = element("details", "", [element("summary", "", title), ...children]);
  node.open = isOpen;
  return node;
}

function request({ messages, tools, prompts, body }) {
  if (!messages.length) return body ? [folded("The request", [element("pre", "", body)], true)] : [];
  const blocks = messages.map(({ role, text }) => block(role, "message", text));
  const earlier = blocks.splice(0, blocks.length - OPEN_MESSAGES);
  const rendered = prompts.map((text, at) => block(prompts.length > 1 ? `Prompt ${at + 1}` : "", "prompt", text));
  const unknown = remark("On this route toolmend does not see the prompt as text.");
  return [
    folded(`Messages (${messages.length})`, [earlier.length && folded(`${earlier.length} earlier`, earlier), ...blocks], true),
    folded(`Tools (${tools.length})`, tools.map(({ name, text }) => block(name, "tool", text))),
    folded("Rendered prompt", rendered.length ? rendered : [unknown]),
  ];
}

function render(turn) {
  const badge = turn.state === "ok" ? "" : element("em", turn.state, turn.state);
  byId("title").replaceChildren(turn.model || "(no model)", " ", badge);
  const facts = [turn.id, turn.api, turn.engine, new Date(turn.time).toLocaleString()];
  byId("facts").textContent = facts.filter(Boolean).join(" · ");
  byId("download").hidden = !turn.has_recording;
  byId("notes").replaceChildren(...turn.notes.map(({ state, text }) => element("li", state, text)));
  byId("sides").hidden = byId("request").hidden = !turn.attempts;
  if (!turn.attempts) return;
  fill("raw", turn.attempts.length ? turn.attempts.map(attempt) : remark("No reply came from the model."));
  const kinds = new Set(turn.attempts.flatMap((reply) => reply.stretches.map(([kind]) => kind)));
  const legend = Object.entries(LEGEND).filter(([kind]) => kinds.has(kind));
  byId("legend").replaceChildren(...legend.map(([kind, label]) => element("span", kind, label)));
  const status = turn.status ? element("h4", "status", `HTTP ${turn.status}`) : remark("Nothing.");
  fill("result", [status, ...turn.received.map(received)]);
  fill("request", request(turn));
}

async function show() {
  const key = chosen();
  markChosen();
  byId("error").textContent = "";
  let turn = null;
  let absent = "";
  try {
    if (key) turn = await (await load(`turns/${encodeURIComponent(key)}`)).json();
  } catch (error) {
    absent = error.status ? error.message : `This turn could not be loaded: ${error.message}`;
  }
  if (key !== chosen()) return;
  if (turn) render(turn);
  byId("turn").hidden = !turn;
  byId("absent").textContent = absent;
  document.querySelector("main").scrollTop = 0;
}

async function download() {
  const key = chosen();
  try {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(await (await load(`turns/${key}/recording`)).blob());
    link.download = `turn-${key}.jsonl`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60000);
  } catch (error) {
    byId("error").textContent = `Nothing was downloaded. ${error.message}`;
  }
}

// The list

function row(turn) {
  const summary = [new Date(turn.time).toLocaleTimeString(), turn.calls.join(", ") || turn.outcome].join(" · ");
  const badge = turn.state !== "ok" && element("em", turn.state, turn.state);
  const link = element("a", "", [element("b", "", turn.model || "(no model)"), element("small", "", summary), badge]);
  link.href = `#${turn.key}`;
  return element("li", "", link);
}

function markChosen() {
  for (const [key, node] of rows) node.firstChild.setAttribute("aria-current", key === chosen());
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
  for (const turn of turns.filter(({ key }) => !rows.has(key)).reverse()) {
    rows.set(turn.key, row(turn));
    byId("turns").prepend(rows.get(turn.key));
  }
  if (anchor) pane.scrollTop += anchor.getBoundingClientRect().top - before;
  if (isAfresh) pane.scrollTop = 0;
  markChosen();
}

let asked = 0;
let listedFor = null;

async function refresh() {
  const states = byId("filter").value.split(" ");
  const query = byId("search").value.trim();
  const wanted = `${states}:${query}`;
  const ticket = ++asked;
  try {
    const found = await (await load(`turns?q=${encodeURIComponent(query)}`)).json();
    if (ticket !== asked) return;
    const turns = found.filter((turn) => states.includes(turn.state));
    list(turns, wanted !== listedFor);
    listedFor = wanted;
    byId("empty").textContent = rows.size ? "" : found.length || query ? "No turn matches." : "No turns yet. Send a request.";
    byId("offline").textContent = "";
    if (!chosen() && turns.length) {
      history.replaceState(null, "", `#${turns[0].key}`);
      await show();
    }
  } catch (error) {
    byId("offline").textContent = error.status ? error.message : `toolmend does not answer: ${error.message}`;
  }
}

async function poll() {
  await refresh();
  setTimeout(poll, 2000);
}

byId("filter").addEventListener("change", refresh);
byId("search").addEventListener("input", refresh);
byId("download").addEventListener("click", download);
addEventListener("hashchange", show);
show();
poll();
