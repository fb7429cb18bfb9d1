// Keeps a page up to date, and leaves alone what someone is typing. The pages work without it.
"use strict";

const SECONDS = 4;
const IDLE_MINUTES = 5;
const live = document.getElementById("live");
const idOf = (node) => node.dataset?.id;
const inUse = (node) => node.matches("form") && (node.matches("[data-touched]") || node.contains(document.activeElement));
const holdsInput = (node) => node instanceof Element && (node.matches("[data-touched]") || node.querySelector("[data-touched]"));
const holdsForm = (node) => node instanceof Element && node.querySelector("form");
let lastUsed = Date.now();

// While someone is at the page, no card takes another's place: one that has gone stays, and a new one comes last.
function patchSteadily(old, pairs, spare) {
  for (const node of spare) holdsForm(node) ? node.classList.add("gone") : node.remove();
  for (const [node, child] of pairs) child ? patch(node, child) : old.append(node);
}

function patch(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (inUse(old)) return old.classList.remove("gone");
  if (old.matches("details")) fresh.open = old.open;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const spare = new Set(old.childNodes);
  const pairs = [...fresh.childNodes].map((child) => {
    for (const node of spare) {
      if (node.nodeName === child.nodeName && idOf(node) === idOf(child)) return spare.delete(node) && [node, child];
    }
    return [child];
  });
  const isWatched = Date.now() - lastUsed < IDLE_MINUTES * 60000 || holdsInput(old);
  if (old.matches("[data-steady]") && holdsForm(old) && isWatched) return patchSteadily(old, pairs, spare);
  for (const node of spare) holdsInput(node) ? node.classList.add("gone") : node.remove();
  let next = old.firstChild;
  for (const [node, child] of pairs) {
    if (child) patch(node, child);
    while (spare.has(next)) next = next.nextSibling;
    // Moving a field would take the focus from it, and close a phone's keyboard.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

function isInView(node) {
  const { top, height } = node.getBoundingClientRect();
  return height && top >= 0 && top < innerHeight;
}

function warn(text) {
  Object.assign(document.getElementById("stale"), { textContent: text, hidden: !text });
}

async function refresh() {
  const { address, version } = live.dataset;
  const response = await fetch(address, { headers: { "If-None-Match": version }, signal: AbortSignal.timeout(30000) });
  if (response.redirected) return warn("You are signed out. Reload the page to sign in.");
  if (response.status >= 500 && !response.headers.has("Retry-After")) throw new Error(response.statusText);
  if (response.status !== 304) {
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // What grows above a form must not move it.
    const anchor = document.activeElement.closest("#live form") ?? [...live.querySelectorAll("form")].find(isInView);
    const top = anchor?.getBoundingClientRect().top;
    patch(live, page.getElementById("live"));
    if (anchor?.isConnected && (scrollY || inUse(anchor))) scrollBy(0, anchor.getBoundingClientRect().top - top);
    document.title = page.title;
  }
  warn("");
}

let busy = false;
async function tick() {
  if (busy || document.hidden) return;
  busy = true;
  await refresh().catch(() => warn("The service does not answer, so this page may be out of date."));
  busy = false;
}

if (live) {
  history.replaceState(null, "", live.dataset.address + location.hash);
  // A form that was sent keeps its key too, so that a second tap counts as the same.
  for (const kind of ["input", "submit"]) {
    live.addEventListener(kind, (event) => event.target.closest("form").toggleAttribute("data-touched", true));
  }
  for (const kind of ["pointerdown", "pointermove", "keydown", "wheel", "visibilitychange"]) {
    document.addEventListener(kind, () => (lastUsed = Date.now()), { passive: true });
  }
  document.addEventListener("visibilitychange", tick);
  setInterval(tick, SECONDS * 1000);
}
