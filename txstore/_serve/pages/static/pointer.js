// Reads off the value under the pointer, or under a cursor that the arrow keys move. A click or Enter chooses its cell.
// A *spot* is a place in a picture, as shares of its height and width. The server says which cell that is.
"use strict";

const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const LONG_STRIDE = 20;

const cursors = new WeakMap(); // the spot of the cursor in each picture
let wanted = null; // the latest spot that has not been asked about
let isAsking = false;

const probeOf = (canvas) => JSON.parse(canvas.dataset.probe);
const readoutOf = (canvas) => canvas.closest("figure").querySelector(".readout");
const clamped = (number, low, high) => Math.min(Math.max(number, low), high);

// Asks about the cells of the pixels at a spot. `reach` is how much of the picture one pixel of the screen covers.
async function ask(canvas, spot, reach = [0, 0]) {
  const probe = probeOf(canvas);
  const url = new URL(probe.ask, location.href);
  url.searchParams.set("usual", probe.usual);
  probe.sides.forEach((side, number) => {
    const which = number + 2 - probe.sides.length; // a line has only the side across
    const place = side.turned ? 1 - spot[which] : spot[which];
    const count = Math.max(Math.ceil(reach[which] * side.pixels), 1);
    const first = clamped(Math.round(place * side.pixels - count / 2), 0, side.pixels - count);
    const edge = (pixel) => side.start + Math.ceil((pixel * side.length) / side.pixels);
    url.searchParams.set(`r${side.axis}`, `${edge(first)}:${edge(first + count)}`);
  });
  try {
    return await (await fetch(url)).json();
  } catch {
    return { text: "The server could not read this value." };
  }
}

// One request is under way at a time, so a quick sweep costs the server only its first spot and its last.
async function point(canvas, ...where) {
  wanted = [canvas, ...where];
  if (isAsking) return;
  isAsking = true;
  for (let asked = null; wanted && wanted !== asked; ) {
    asked = wanted;
    const { text } = await ask(...asked);
    if (wanted?.[0] === asked[0]) readoutOf(asked[0]).textContent = text;
  }
  isAsking = false;
}

async function choose(id, ...where) {
  const canvas = document.getElementById(id);
  if (!canvas) return;
  wanted = null;
  const probe = probeOf(canvas);
  const { text, cell } = await ask(canvas, ...where);
  const url = new URL(probe.choose ?? probe.browse, location.href);
  for (const [name, position] of Object.entries(cell ?? {})) url.searchParams.set(name, position);
  const readout = readoutOf(canvas);
  readout.textContent = readout.dataset.chosen = text;
  if (cell && probe.choose) await show(url);
  else if (cell) Object.assign(canvas.closest("figure").querySelector(".onward"), { href: url, hidden: false });
}

function whereIs(event, canvas) {
  const box = canvas.getBoundingClientRect();
  const spot = [(event.clientY - box.top) / box.height, (event.clientX - box.left) / box.width];
  return [spot, [1 / box.height, 1 / box.width]];
}

function moveCursor(canvas, [down, across], stride) {
  const { sides, chosen = [] } = probeOf(canvas);
  const counts = [sides.length > 1 ? sides[0].pixels : 1, sides.at(-1).pixels];
  const spot = (cursors.get(canvas) ?? [chosen[0] ?? 0.5, chosen[1] ?? 0.5]).map((place, which) => {
    const pixel = Math.floor(place * counts[which]) + [down, across][which] * stride;
    return (clamped(pixel, 0, counts[which] - 1) + 0.5) / counts[which];
  });
  cursors.set(canvas, spot);
  canvas.querySelector(".cursor").setAttribute("cy", `${100 * spot[0]}%`);
  canvas.querySelector(".cursor").setAttribute("cx", `${100 * spot[1]}%`);
  return spot;
}

document.addEventListener("pointermove", (event) => {
  const canvas = event.target.closest?.(".canvas");
  if (canvas && event.pointerType !== "touch") point(canvas, ...whereIs(event, canvas));
});

document.addEventListener("pointerout", ({ target }) => {
  if (!target.matches?.(".canvas")) return;
  wanted = null;
  readoutOf(target).textContent = readoutOf(target).dataset.chosen;
});

document.addEventListener("click", (event) => {
  const canvas = event.target.closest(".canvas");
  if (!canvas) return;
  const where = whereIs(event, canvas);
  cursors.set(canvas, where[0]);
  act(() => choose(canvas.id, ...where), canvas.id);
});

document.addEventListener("keydown", (event) => {
  const canvas = event.target.closest?.(".canvas");
  if (!canvas || event.altKey || event.ctrlKey || event.metaKey || !(event.key in ARROWS || event.key === "Enter")) return;
  event.preventDefault();
  const spot = moveCursor(canvas, ARROWS[event.key] ?? [0, 0], event.shiftKey ? LONG_STRIDE : 1);
  if (event.key === "Enter") act(() => choose(canvas.id, spot), canvas.id);
  else point(canvas, spot);
});
