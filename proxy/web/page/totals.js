"use strict";

// The totals since the start. Each figure is a button that lists its turns. It uses the helpers of script.js.

const TABLES = {
  mend: {
    title: "Mending",
    columns: { turns: "Turns", calls: "Calls", repaired: "Repaired", second_attempt: "From a second attempt", lost: "Lost" },
    remark: "These count calls. A repair is not always a gain: the engine's own parser might have coped too.",
  },
  observe: {
    title: "Observing",
    columns: {
      turns: "Turns",
      valid: "Valid calls",
      no_call: "Words",
      in_content: "In content",
      invalid: "Invalid",
      false_call: "False call",
      missed: "Missed",
      error: "Error",
      would_mend: "Would mend",
      would_ask_again: "Would ask again",
    },
    remark: "These count the engine's own replies, which passed unchanged.",
  },
};
const SHELVES = { troubled: "troubled", good: "good", unread: "refused unread" };
let drawnTotals = "";

function cell(row, name, label) {
  const count = row.counts[name] ?? 0;
  if (!count) return element("td", "zero", "0");
  const button = element("button", "", count.toLocaleString());
  button.setAttribute("aria-label", `${label}, ${[row.model, row.tool].filter(Boolean).join(", ")}: ${count}`);
  button.dataset.figure = JSON.stringify({ mode: row.mode, model: row.model, tool: row.tool, figure: name });
  return element("td", "", button);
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
  fill("tables", tables.length ? tables : remark("No turn has ended yet."));
  byId("since").textContent = `Totals since ${new Date(totals.since).toLocaleString()}`;
  const gone = Object.entries(totals.dropped).map(([shelf, count]) => `${count.toLocaleString()} ${SHELVES[shelf]}`);
  byId("dropped").textContent = gone.length ? `Older turns that this page no longer holds: ${gone.join(", ")}.` : "";
  const buttons = [...byId("tables").querySelectorAll("button")];
  buttons.find((button) => button.dataset.figure === focused)?.focus({ preventScroll: true });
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
