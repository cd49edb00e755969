"use strict";

// Text from a model or a client only ever becomes textContent.

const byId = (id) => document.getElementById(id);
// A page opened as http://user:key@host cannot fetch a relative URL.
const api = (path) => `${location.origin}${location.pathname}/${path}`;
let turns = [];
let listed = "";
let selected = null;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  for (const child of children) node.append(child);
  return node;
}

async function load(path) {
  const response = await fetch(api(path));
  const body = await response.json();
  if (!response.ok) throw new Error(body.error.message);
  return body;
}

function labelled(label, className, children) {
  const text = element("pre", className);
  for (const child of children) text.append(child);
  return element("div", "", element("h4", "", label), text);
}

function rawReply(stretches, index, all) {
  const spans = stretches.map(([kind, text]) => element("span", kind, text));
  const label = all.length > 1 ? `Reply ${index + 1}` : "Reply";
  return labelled(label, "", spans.length ? spans : ["(no text: the engine parsed the reply itself, or it was empty)"]);
}

function choiceParts(choice) {
  const parts = [];
  if (choice.reasoning) parts.push(labelled("Reasoning", "reasoning", [choice.reasoning]));
  if (choice.content) parts.push(labelled("Content", "", [choice.content]));
  for (const call of choice.calls) parts.push(labelled(`Call: ${call.name}`, "call", [call.arguments]));
  parts.push(element("h4", "", `Finish reason: ${choice.finish_reason ?? "none"}`));
  return parts;
}

async function show(number) {
  selected = number;
  list();
  try {
    const turn = await load(`turns/${number}`);
    if (selected !== number) return;
    byId("title").textContent = turn.model || "(no model)";
    byId("facts").textContent = [turn.id, turn.api, turn.engine, turn.time].filter(Boolean).join(" · ");
    byId("download").href = api(`turns/${number}/recording`);
    byId("notes").replaceChildren(...turn.notes.map((note) => element("li", "", note)));
    byId("raw").replaceChildren(...turn.replies.map(rawReply));
    byId("result").replaceChildren(...turn.choices.flatMap(choiceParts));
    byId("turn").hidden = false;
  } catch (error) {
    byId("status").textContent = error.message;
  }
}

function list() {
  const shown = turns.filter((turn) => turn.trouble || !byId("trouble").checked);
  byId("status").textContent = shown.length ? "" : turns.length ? "No turn had trouble." : "No turns yet. Send a request.";
  const numbers = shown.map((turn) => turn.id).join();
  if (numbers !== listed) {
    listed = numbers;
    byId("turns").replaceChildren(...shown.map(row));
  }
  for (const button of byId("turns").querySelectorAll("button")) {
    button.setAttribute("aria-current", Number(button.value) === selected);
  }
}

function row(turn) {
  const summary = [new Date(turn.time).toLocaleTimeString(), turn.calls.join(", ") || turn.outcome].join(" · ");
  const button = element("button", "", element("b", "", turn.model || "(no model)"), element("small", "", summary));
  if (turn.trouble) button.append(element("em", "", "trouble"));
  button.value = turn.number;
  button.addEventListener("click", () => show(turn.number));
  return element("li", "", button);
}

async function refresh() {
  try {
    turns = await load("turns");
    list();
    if (selected === null && turns.length) await show(turns[0].number);
  } catch (error) {
    byId("status").textContent = `toolmend does not answer: ${error.message}`;
  }
  setTimeout(refresh, 2000);
}

byId("trouble").addEventListener("change", list);
refresh();
