// The inbox's cursor and selection. Both go by an incident's id, so that a live update does not move them.

import { all, ask, one } from "./fresh.js";

const rows = () => all(".inbox li.row");
const selected = new Set();
let cursor = { id: sessionStorage.cursor, place: 0 };

export const current = () => one(".row.cursor");

function point(place, { focus = true, scroll = focus } = {}) {
  const list = rows();
  const row = list[Math.max(0, Math.min(place, list.length - 1))];
  if (!row) return;
  current()?.classList.remove("cursor");
  row.classList.add("cursor");
  cursor = { id: row.dataset.id, place: list.indexOf(row) };
  sessionStorage.cursor = cursor.id;
  if (focus) one(".what", row).focus({ preventScroll: true });
  if (scroll) row.scrollIntoView({ block: "nearest" });
}

function drawSelection() {
  if (!one("#all")) return;
  const boxes = all("[name=ids]");
  for (const box of boxes) box.checked = one("#all").checked || selected.has(box.value);
  const count = boxes.filter((box) => box.checked).length;
  one("#page").checked = count === boxes.length;
  one("#page").indeterminate = count > 0 && count < boxes.length;
}

function restore({ sent, lostFocus } = {}) {
  const ids = rows().map((row) => row.dataset.id);
  const judgedOne = sent?.id === "triage" && !selected.size;
  if (sent) selected.clear();
  for (const id of selected) if (!ids.includes(id)) selected.delete(id);
  const place = ids.indexOf(cursor.id);
  point(place < 0 ? cursor.place : place + judgedOne, { focus: Boolean(sent || lostFocus), scroll: Boolean(sent) });
  drawSelection();
  sessionStorage.inbox = JSON.stringify({ url: location.href, ids });
}

/** Fill in which incidents a button is for: every match, the selected ones, or else the one under the cursor. */
export async function choose(fields, button) {
  if (fields.has("all")) {
    return ask(`Do this to all ${one("#triage").dataset.many} matches, on every page?`, button.textContent.slice(0, -1));
  }
  if (!fields.has("ids")) fields.append("ids", cursor.id);
  return true;
}

export const keys = {
  j: () => point(cursor.place + 1),
  k: () => point(cursor.place - 1),
  ArrowDown: () => point(cursor.place + 1),
  ArrowUp: () => point(cursor.place - 1),
  x: () => current() && one("[name=ids]", current())?.click(),
  o: () => current() && one(".what", current()).click(),
  a: () => current() && location.assign(current().dataset.allow),
  n: () => current() && location.assign(`${one(".what", current()).href}#note`),
  Escape: () => select([]),
};

function select(ids) {
  selected.clear();
  for (const id of ids) selected.add(id);
  if (one("#all")) one("#all").checked = false;
  drawSelection();
}

export function start() {
  document.addEventListener("fresh", (event) => restore(event.detail));
  document.addEventListener("focusin", ({ target }) => {
    if (target.closest("li.row")) point(rows().indexOf(target.closest("li.row")), { focus: false });
  });
  document.addEventListener("change", ({ target }) => {
    if (target.name === "ids") select(all("[name=ids]:checked").map((box) => box.value));
    else if (target.id === "page") select(target.checked ? rows().map((row) => row.dataset.id) : []);
    else if (target.id === "all") drawSelection();
    else if (target.matches("#filters select")) target.form.requestSubmit();
  });
  one("#filters").addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });
  restore();
  current()?.scrollIntoView({ block: "nearest" });
}
