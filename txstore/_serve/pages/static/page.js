// Everything but pointing at a picture works without this. It changes a slice in place and loses no press, loads the
// slow parts of a screen last, and says when a branch has moved.
"use strict";

const WATCH_MILLISECONDS = 10_000;
const LONGEST_PRESS_MILLISECONDS = 3000;

document.documentElement.classList.add("script");
let pending = null; // the request for the next state of the screen
let presses = []; // the ids of the links that were pressed meanwhile
let pointerIsUp = Promise.resolve();
let isReplacing = false;
let shown = location.search;
const fragments = new Map();

async function fetchPage(url, options) {
  const html = await (await fetch(url, options)).text();
  return new DOMParser().parseFromString(html, "text/html");
}

async function show(url) {
  pending?.abort();
  const request = (pending = new AbortController());
  document.querySelector("main").setAttribute("aria-busy", "true");
  try {
    const page = await fetchPage(url, { signal: request.signal });
    await pointerIsUp; // a click is lost if its link goes between the press and the release
    if (request.signal.aborted) return;
    replaceMain(page.querySelector("main"));
  } catch {
    if (!request.signal.aborted) location.assign(url); // such as a proxy's login page
    return;
  }
  history.pushState(null, "", url);
  shown = location.search;
  pending = null;
  while (presses.length && !pending) {
    const link = document.getElementById(presses.shift());
    if (link?.href) show(link.href);
  }
}

function replaceMain(fresh) {
  const main = document.querySelector("main");
  const focused = document.activeElement;
  const typed = focused.type === "text" && focused.dataset.sent !== focused.value && isEdited(focused) ? focused.value : null;
  if (main.querySelector("details[open]")) fresh.querySelector("details")?.setAttribute("open", "");
  isReplacing = true;
  main.replaceWith(fresh);
  isReplacing = false;
  loadFragments();
  const twin = document.getElementById(focused.id);
  (twin ?? fresh).focus({ preventScroll: true });
  if (twin?.type !== "text") return;
  if (typed === null) twin.select();
  else twin.value = typed;
}

function isEdited(field) {
  return field.value !== field.defaultValue;
}

function submit(form) {
  if (!form.reportValidity()) return;
  const values = new URLSearchParams();
  for (const field of form.elements) {
    const isLabelAsShown = /^l\d/.test(field.name) && !isEdited(field); // its position says the same
    if (field.name && field.value !== "" && !isLabelAsShown) values.append(field.name, field.value);
    field.dataset.sent = field.value;
  }
  presses = [];
  show(`${form.getAttribute("action")}?${values}`);
}

function loadFragments() {
  for (const place of document.querySelectorAll("[data-load]")) {
    const url = place.dataset.load;
    const fill = (fragment) => place.replaceChildren(...fragment.cloneNode(true).childNodes);
    if (!fragments.has(url)) fragments.set(url, fetchPage(url).then((page) => page.getElementById("fragment")));
    fragments.get(url).then(fill).catch(() => place.querySelector(".needs-script")?.remove());
  }
}

async function watchRevs() {
  for (const notice of document.hidden ? [] : document.querySelectorAll("[data-watch][hidden]")) {
    try {
      notice.hidden = (await (await fetch(notice.dataset.watch)).json()).id === notice.dataset.id;
    } catch {
      // The server is away, and will be asked again.
    }
  }
}

async function copy(button) {
  const code = button.parentElement.querySelector("pre");
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code); // there is no clipboard over plain HTTP from another machine
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("change", ({ target }) => {
  if (isReplacing || !target.form?.matches(".controls") || target.dataset.sent === target.value) return;
  const { x, y } = target.form.elements;
  if (target === x && y) {
    const [across, down] = [x, y].map((select) => select.querySelector("[selected]").value);
    if (across === down) y.value = x.value; // a line stays a line
    else if (x.value === down) y.value = across; // and a picture a picture
  }
  const label = target.type === "range" && target.form.elements[target.name.replace("i", "l")];
  if (label) label.value = label.defaultValue; // or what was typed would outrank the slider
  submit(target.form);
});

document.addEventListener("submit", (event) => {
  if (!event.target.matches(".controls")) return;
  event.preventDefault();
  submit(event.target);
});

document.addEventListener("click", (event) => {
  if (event.target.matches(".copy")) copy(event.target);
  const link = event.target.closest("a.in-place");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (pending) presses.push(link.id);
  else if (link.href) show(link.href);
});

document.addEventListener("pointerdown", () => {
  pointerIsUp = new Promise((resolve) => {
    const release = new AbortController();
    setTimeout(resolve, LONGEST_PRESS_MILLISECONDS); // a menu that opens may keep the release to itself
    for (const name of ["pointerup", "pointercancel", "pointermove", "keydown"]) {
      const onEvent = (event) => {
        if (event.buttons) return;
        release.abort();
        setTimeout(resolve); // after the click
      };
      addEventListener(name, onEvent, { signal: release.signal });
    }
  });
});

addEventListener("popstate", () => location.search === shown || location.reload());
addEventListener("focus", watchRevs);
document.addEventListener("visibilitychange", watchRevs);
setInterval(watchRevs, WATCH_MILLISECONDS);
loadFragments();
