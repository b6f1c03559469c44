// Everything works without this. It adds sliders and copy buttons, and changes a slice without losing the focus.
"use strict";

document.documentElement.classList.add("script");
let pending = null;
let shown = location.search;

async function show(url) {
  pending?.abort();
  const { signal } = (pending = new AbortController());
  const main = document.querySelector("main");
  main.setAttribute("aria-busy", "true");
  try {
    const html = await (await fetch(url, { signal })).text();
    const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("main");
    const focused = document.activeElement.id;
    if (main.querySelector("details[open]")) fresh.querySelector("details")?.setAttribute("open", "");
    main.replaceWith(fresh);
    history.pushState(null, "", url);
    shown = location.search;
    (document.getElementById(focused) ?? fresh).focus({ preventScroll: true });
  } catch {
    if (!signal.aborted) location.assign(url); // such as a proxy's login page
  }
}

function submit(form) {
  const filled = [...new FormData(form)].filter(([, value]) => value !== "");
  if (form.reportValidity()) show(`${form.getAttribute("action")}?${new URLSearchParams(filled)}`);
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

document.addEventListener("input", ({ target }) => {
  if (target.dataset.sets) document.getElementById(target.dataset.sets).value = target.value;
});

document.addEventListener("change", ({ target }) => {
  if (!target.form?.matches(".controls")) return;
  const { x, y } = target.form.elements;
  if (target === x && y) {
    const [across, down] = [x, y].map((select) => select.querySelector("[selected]").value);
    if (across === down) y.value = x.value; // a line stays a line
    else if (x.value === down) y.value = across; // and a picture a picture
  }
  submit(target.form);
});

document.addEventListener("submit", (event) => {
  if (!event.target.matches(".controls")) return;
  event.preventDefault();
  submit(event.target);
});

document.addEventListener("click", (event) => {
  if (event.target.matches(".copy")) copy(event.target);
  const link = event.target.closest("a.in-place[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  show(link.href);
});

addEventListener("popstate", () => location.search === shown || location.reload());
