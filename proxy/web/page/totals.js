"use strict";

// The totals since the start. Each figure is a button that lists its turns. It uses the helpers of script.js.

const TABLES = {
  mend: {
    title: "Mending",
    columns: {
      turns: "Turns",
      failed: "Failed turns",
      calls: "Calls",
      from_raw_text: "From raw text",
      rescued: "Rescued",
      repaired: "Repaired",
      second_attempt: "From a second attempt",
      lost: "Lost",
    },
    remark:
      "A sound call counts once, for the most that toolmend did. The engine's parser had left a rescued call in the text, " +
      "or without an id. It never saw one that came from raw text, and toolmend compare shows how many of those it would lose.",
  },
  observe: {
    title: "Observing",
    columns: {
      turns: "Turns",
      valid: "Valid",
      no_call: "Words",
      in_content: "In content",
      invalid: "Invalid",
      false_call: "False call",
      missed: "Missed",
      error: "Error",
      would_mend: "Would mend",
      would_ask_again: "Would ask again",
    },
    remark: "These count the engine's own replies, which passed unchanged. A tool's row judges only the calls to that tool.",
  },
};
const SHELVES = { troubled: "troubled", good: "good", unread: "refused unread" };
let drawnTotals = "";

function cell(row, name, label) {
  const count = row.counts[name] ?? 0;
  const node = element("td", count ? "" : "zero", count ? figure(row, name, label, count) : "0");
  node.dataset.label = label; // a narrow screen shows it beside the figure
  return node;
}

function figure(row, name, label, count) {
  const button = element("button", "", count.toLocaleString());
  button.setAttribute("aria-label", `${label}, ${[row.model, row.tool].filter(Boolean).join(", ")}: ${count}`);
  button.dataset.figure = JSON.stringify({ mode: row.mode, model: row.model, tool: row.tool, figure: name });
  button.tabIndex = -1;
  return button;
}

function table(mode, rows) {
  const { title, columns, remark: text } = TABLES[mode];
  const head = element("tr", "", [title, ...Object.values(columns)].map((label) => element("th", "", label)));
  const lines = rows.map((row) =>
    element("tr", row.tool ? "of-tool" : "of-model", [
      element("th", "", row.tool || row.model),
      ...Object.entries(columns).map(([name, label]) => cell(row, name, label)),
    ]),
  );
  return element("div", mode, [element("table", "", [head, ...lines]), remark(text)]);
}

function drawTotals(totals) {
  if (JSON.stringify(totals) === drawnTotals || hasSelectionIn(byId("totals"))) return;
  drawnTotals = JSON.stringify(totals);
  const focused = document.activeElement.dataset.figure;
  const modes = Object.keys(TABLES).filter((mode) => totals.rows.some((row) => row.mode === mode));
  const tables = modes.map((mode) => table(mode, totals.rows.filter((row) => row.mode === mode)));
  // More rows must not push down a turn that is being read. They scroll in the room that the totals have now.
  const isAboveATurn = !byId("turn").hidden && byId("totals").open && byId("tables").querySelector("table");
  byId("tables").style.height = isAboveATurn ? `${byId("tables").getBoundingClientRect().height}px` : "";
  fill("tables", tables.length ? tables : remark("No turn has ended yet."));
  byId("since").textContent = `Totals since ${new Date(totals.since).toLocaleString()}`;
  const gone = Object.entries(totals.dropped).map(([shelf, count]) => `${count.toLocaleString()} ${SHELVES[shelf]}`);
  byId("dropped").textContent = gone.length ? `Older turns that this page no longer holds: ${gone.join(", ")}.` : "";
  const buttons = [...byId("tables").querySelectorAll("button")];
  const stop = buttons.find((button) => button.dataset.figure === focused);
  stop?.focus({ preventScroll: true });
  if (buttons.length) (stop ?? buttons[0]).tabIndex = 0;
}

// The totals are a single stop for Tab. The arrow keys move from figure to figure.
function moveInTotals(event) {
  const buttons = [...byId("tables").querySelectorAll("button")];
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
  const next = step && buttons[buttons.indexOf(event.target) + step];
  if (!next) return;
  event.preventDefault();
  for (const button of buttons) button.tabIndex = button === next ? 0 : -1;
  next.focus();
}

// Says which figure the list is narrowed to, and whether turns of it may be gone.
function describeFigure(wanted, totals, listed) {
  byId("figure").hidden = !wanted.figure;
  if (!wanted.figure) return;
  const label = TABLES[wanted.mode]?.columns[wanted.figure] ?? wanted.figure;
  const older = Object.keys(totals.dropped).length ? " Older ones may no longer be held." : "";
  const name = [wanted.model, wanted.tool].filter(Boolean).join(", ");
  byId("figure-text").textContent = `${label}, ${name}: ${listed} ${listed === 1 ? "turn" : "turns"}.${older}`;
}
