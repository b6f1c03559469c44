// Everything but pointing at a picture works without this. It changes a slice in place and loses no press, loads the
// slow parts of a screen last, and says when a branch has moved.
"use strict";

const WATCH_MILLISECONDS = 10_000;
const LONGEST_PRESS_MILLISECONDS = 3000;

document.documentElement.classList.add("script");
const actions = []; // what the visitor has done, and the screen does not show yet
let pointerIsUp = Promise.resolve();
let isReplacing = false;
let shown = location.search;
const fragments = new Map();

async function fetchPage(url) {
  const html = await (await fetch(url)).text();
  return new DOMParser().parseFromString(html, "text/html");
}

// Each action starts from the screen that the one before it led to, so it finds its elements again by their ids.
// One that has a `key` takes the place of a last one with the same key which has not begun.
async function act(run, key) {
  if (key && actions.length > 1 && actions.at(-1).key === key) actions.pop();
  if (actions.push({ run, key }) > 1) return;
  for (; actions.length; actions.shift()) await actions[0].run().catch(reportError);
}

async function show(url) {
  const main = document.querySelector("main");
  main.setAttribute("aria-busy", "true");
  history.replaceState(null, "", main.dataset.here); // it names the snapshot, so going back stays on that
  try {
    const page = await fetchPage(url);
    // A click is lost if its link goes between the press and the release.
    for (let awaited; awaited !== pointerIsUp; ) await (awaited = pointerIsUp);
    replaceMain(page.querySelector("main"));
  } catch {
    return location.assign(url); // such as a proxy's login page
  }
  history.pushState(null, "", url);
  shown = location.search;
}

function replaceMain(fresh) {
  const main = document.querySelector("main");
  const focused = document.activeElement;
  const typed = isUnsent(focused) ? focused.value : null;
  if (main.querySelector("details[open]")) fresh.querySelector("details")?.setAttribute("open", "");
  const twin = focused.id ? fresh.querySelector(`#${focused.id}`) : null;
  isReplacing = true;
  main.replaceWith(fresh);
  isReplacing = false;
  loadFragments();
  (twin ?? fresh).focus({ preventScroll: true });
  if (typed !== null && twin) twin.value = typed;
  else if (twin?.type === "text") twin.select();
}

function isUnsent(field) {
  const isTyped = field.form?.matches(".controls") && ["text", "number"].includes(field.type);
  return isTyped && field.value !== (field.dataset.sent ?? field.defaultValue);
}

function send(field) {
  const { id, value } = field;
  if (!field.reportValidity()) return;
  field.dataset.sent = value;
  act(async () => {
    const fresh = document.getElementById(id);
    if (!fresh) return;
    if (!isUnsent(fresh)) fresh.value = fresh.dataset.sent = value;
    await show(urlAfterEdit(fresh, value));
  }, id);
}

// The label of any other position is left out, as that position says the same.
function urlAfterEdit(field, value) {
  const { form, name } = field;
  const values = new Map([...new FormData(form)].filter(([each]) => !/^l\d/.test(each))).set(name, value);
  if (name === "x" && values.has("y")) {
    const [across, down] = ["x", "y"].map((each) => form.elements[each].querySelector("[selected]").value);
    if (across === down) values.set("y", value); // a line stays a line
    else if (value === down) values.set("y", across); // and a picture a picture
  }
  return `${form.getAttribute("action")}?${new URLSearchParams([...values].filter(([, text]) => text !== ""))}`;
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
  const isPicked = target.form?.matches(".controls") && ["range", "select-one"].includes(target.type);
  if (!isReplacing && (isPicked || isUnsent(target))) send(target);
});

document.addEventListener("focusout", ({ target }) => !isReplacing && isUnsent(target) && send(target));

document.addEventListener("submit", (event) => {
  if (!event.target.matches(".controls")) return;
  event.preventDefault();
  if (isUnsent(document.activeElement)) send(document.activeElement);
});

document.addEventListener("click", (event) => {
  if (event.target.matches(".copy")) copy(event.target);
  const link = event.target.closest("a.in-place");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  act(async () => {
    const href = document.getElementById(link.id)?.href;
    if (href) await show(href);
  });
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
