// Keeps a page up to date. The server draws everything: parts marked data-fresh are replaced by its newer ones.

export const one = (selector, within = document) => within.querySelector(selector);
export const all = (selector, within = document) => [...within.querySelectorAll(selector)];
export const isTyping = (element) => element.matches("textarea, select, input:not([type=checkbox])");

const REDRAW_MS = 20_000;
let queue = Promise.resolve();
let drawn = Date.now();

/** Run jobs one after another, so that a quick key acts on the page that the one before it left. */
export function inTurn(job) {
  queue = queue.then(job).catch((error) => complain(`That did not work: ${error.message}`));
  return queue;
}

export function complain(message) {
  const notice = Object.assign(document.createElement("div"), { className: "notice failed", textContent: message });
  one("#notice").replaceChildren(notice);
}

async function read(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

/** What stands for an element that was replaced: the same control, or else its row, so that Tab goes on from there. */
function successor(element, sent) {
  const row = document.getElementById(element.closest("tr[id]")?.id);
  if (row) return all("a, button", row).find((control) => control.isEqualNode(element)) ?? row;
  return sent ? null : document.getElementById(element.id);
}

/** `sent` is the form that was just submitted. What was typed into any other is kept. */
function show(page, sent) {
  drawn = Date.now();
  const focused = document.activeElement;
  const typed = all("[data-fresh] :is(textarea, input:not([type=checkbox]))[id]").filter(
    (field) => field.form !== sent && field.value !== field.defaultValue,
  );
  for (const part of all("[data-fresh]")) {
    const newer = page.getElementById(part.id);
    if (newer && !newer.isEqualNode(part)) part.replaceWith(newer);
  }
  for (const field of typed) {
    const newer = document.getElementById(field.id);
    if (newer) newer.value = field.value;
  }
  const lostFocus = !focused.isConnected;
  if (lostFocus) successor(focused, sent)?.focus({ preventScroll: true });
  document.dispatchEvent(new CustomEvent("fresh", { detail: { sent, lostFocus } }));
}

/** Load another view of the same page. */
export async function visit(url) {
  show(await read(await fetch(url)));
  history.replaceState(null, "", url);
}

async function poll() {
  // An unchanged revision spares the drawing, but ages such as "5 min ago" and the guardrail's tags move without it.
  const recent = Date.now() - drawn < REDRAW_MS;
  const revision = (recent && one("[data-revision]")?.dataset.revision) || "";
  const response = await fetch(location.href, { headers: { "X-Poll": "1", "X-Revision": revision } }).catch(() => null);
  one("#stale").hidden = Boolean(response && response.status < 500);
  if (response?.redirected) location.reload(); // signed out
  else if (response?.status === 200) show(await read(response));
}

export function keepFresh(seconds) {
  const isBusy = () => document.hidden || one("dialog[open], details.menu[open], #all:checked, main :active") || String(getSelection());
  const again = () => setTimeout(() => inTurn(() => isBusy() || poll()).then(again), 1000 * seconds);
  again();
}

export async function ask(question, label) {
  const dialog = one("#confirm");
  one("#question").textContent = question;
  one("#yes").textContent = label;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  return dialog.returnValue === "yes";
}

export async function send(form, fields) {
  const response = await fetch(form.getAttribute("action") ?? location.href, { method: "POST", body: new URLSearchParams(fields) });
  const page = await read(response);
  if (!response.ok) {
    complain(one(".problem", page)?.textContent ?? response.statusText);
    if (response.status === 409) await visit(location.href);
    return;
  }
  if (new URL(response.url).pathname !== location.pathname) {
    // The change has led to another page. Its notice has been handed out already, so it cannot be loaded again.
    one("main").replaceWith(one("main", page));
    document.title = page.title;
    history.pushState(null, "", response.url);
    addEventListener("popstate", () => location.reload());
  }
  one("#notice").replaceChildren(...all("#notice > *", page));
  show(page, form);
}
