// Keys, forms and the few controls that need a script. An element with data-key is pressed or entered by that key.

import { all, ask, inTurn, isTyping, keepFresh, one, send, visit } from "./fresh.js";
import * as inbox from "./inbox.js";

const inInbox = Boolean(one("#filters"));
const keys = inInbox ? inbox.keys : {};
const sending = new Set();
let prefix = "";

async function submit(form, button) {
  const fields = new FormData(form, button);
  if (button?.dataset.confirm && !(await ask(button.dataset.confirm, button.textContent))) return;
  if (form.id === "triage" && !(await inbox.choose(fields, button))) return;
  await send(form, fields);
}

const keyed = (key) => all("[data-key]").find((element) => element.dataset.key === key && !element.hidden);

function press(key) {
  const element = keyed(key);
  if (keys[key]) keys[key]();
  else if (element?.form?.matches("[data-quick]") && element.type === "submit") return submit(element.form, element);
  else element?.click();
}

document.addEventListener("keydown", (event) => {
  const { target } = event;
  if (isTyping(target)) {
    if (event.key === "Escape") target.blur();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) one("[data-default]", target.form)?.click();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey || one("dialog[open]")) return;
  if (event.key === "Escape" && one(":popover-open")) return;
  const key = prefix + (event.key === "Enter" && target.matches("body, main") ? "o" : event.key);
  prefix = key === "g" ? "g " : "";
  const element = keyed(key);
  // Undo has no button until the change before it is through.
  if (!keys[key] && !element && key !== "u") return;
  event.preventDefault();
  if (element && isTyping(element)) element.focus();
  // A key that is held down may move the cursor, but decides nothing twice.
  else if (keys[key] || !event.repeat) inTurn(() => press(key));
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[data-quick]")) return;
  event.preventDefault();
  if (sending.has(form)) return; // a double click
  sending.add(form);
  inTurn(() => submit(form, event.submitter)).then(() => sending.delete(form));
});

document.addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) {
    navigator.clipboard.writeText(target.textContent).then(() => target.classList.add("copied"));
    target.addEventListener("blur", () => target.classList.remove("copied"), { once: true });
  }
  if (!target.closest("details.menu summary")) one("details.menu[open]")?.removeAttribute("open");
});

let previewing;
document.addEventListener("input", ({ target }) => {
  if (target.form?.id === "slider") {
    const steps = all("[data-risk]");
    steps.forEach((step, place) => (step.hidden = place !== target.valueAsNumber));
    target.form.threshold.value = steps[target.valueAsNumber].dataset.risk;
    target.ariaValueText = steps[target.valueAsNumber].innerText;
  } else if (target.form?.id === "scope") {
    // Until the preview has caught up, it shows another entry than the form does.
    one("#preview").inert = true;
    clearTimeout(previewing);
    previewing = setTimeout(() => inTurn(() => visit(`?${new URLSearchParams(new FormData(target.form))}`)), 300);
  }
});

/** An incident's page steps through the list that it was opened from. */
function linkNeighbours() {
  const id = one("#incident")?.dataset.id;
  const { url, ids } = JSON.parse(sessionStorage.inbox ?? '{"ids": []}');
  if (!ids.includes(id)) return;
  sessionStorage.cursor = id;
  one("#back").href = url;
  for (const [link, step] of [[one("#previous"), -1], [one("#next"), 1]]) {
    const neighbour = ids[ids.indexOf(id) + step];
    if (neighbour) Object.assign(link, { href: `/incidents/${neighbour}`, hidden: false });
  }
}

document.addEventListener("fresh", linkNeighbours);
linkNeighbours();
if (inInbox) inbox.start();
if (one("main").dataset.every) keepFresh(Number(one("main").dataset.every));
