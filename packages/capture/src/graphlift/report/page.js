"use strict";
// Links, tabs, search and zoom. It reads the page's text only as text.

const all = (root, selector) => [...root.querySelectorAll(selector)];
const clear = (root, name) => all(root, "." + name).forEach((one) => one.classList.remove(name));

// Scroll the pane that holds the element, and leave the page where it is.
function centre(element, pane) {
  const inner = element.getBoundingClientRect();
  const outer = pane.getBoundingClientRect();
  const sideways = inner.left + inner.width / 2 - outer.left - outer.width / 2;
  pane.scrollBy(sideways, inner.top - outer.top - outer.height / 2);
}

function goTo(id) {
  const target = document.getElementById(id);
  if (!target) return;
  if (target.matches(".box")) return choose(target, true);
  clear(document, "target");
  target.classList.add("target");
  for (let fold = target; (fold = fold.closest("details")); fold = fold.parentNode) fold.open = true;
  target.scrollIntoView({ block: target.matches(".line") ? "center" : "start" });
}

function link(id, text) {
  const anchor = Object.assign(document.createElement("a"), { href: "#" + id, textContent: text });
  anchor.dataset.goto = id;
  return anchor;
}

// Show a node's details, and pick out its arrows.
function choose(box, scroll) {
  const drawing = box.closest(".drawing");
  if (!drawing) return;
  clear(drawing, "target");
  clear(drawing, "near");
  box.classList.add("target");
  all(box.ownerSVGElement, `[data-ends~="${box.dataset.at}"]`).forEach((arrow) =>
    arrow.classList.add("near"),
  );
  const chosen = drawing.querySelector(".chosen");
  chosen.replaceChildren(box.querySelector("title").textContent);
  if (box.dataset.line) chosen.append("\n", link(box.dataset.line, "Show in the source"));
  chosen.hidden = false;
  const select = drawing.querySelector("select");
  if (select) select.selectedIndex = all(drawing, ".part").indexOf(box.closest(".part"));
  if (scroll) centre(box, drawing.querySelector(".canvas"));
}

function showView(button) {
  const buttons = all(button.parentNode, "button");
  const views = all(button.closest("details"), ".view");
  buttons.forEach((other, at) => {
    other.setAttribute("aria-pressed", other === button);
    views[at].hidden = other !== button;
  });
}

// Mark the nodes that match, and go to the first; or with `advance`, to the next.
function find(input, advance) {
  const drawing = input.closest(".drawing");
  const wanted = input.value.trim().toLowerCase();
  const matches = (box) => box.querySelector("title").textContent.toLowerCase().includes(wanted);
  const found = wanted ? all(drawing, ".box:not(.earlier)").filter(matches) : [];
  const at = advance ? (found.indexOf(drawing.querySelector(".target")) + 1) % found.length : 0;
  clear(drawing, "found");
  found.forEach((box) => box.classList.add("found"));
  const count = found.length ? `${at + 1} of ${found.length}` : "none";
  drawing.querySelector("output").textContent = wanted ? count : "";
  if (found.length) choose(found[at], true);
}

function activate(event) {
  const target = event.target.closest("[data-goto], .box, .tabs button");
  if (!target) return;
  event.preventDefault();
  if (target.dataset.goto) goTo(target.dataset.goto);
  else if (target.matches(".box")) choose(target, false);
  else showView(target);
}

document.addEventListener("click", activate);
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  if (event.target.matches("[type=search]")) find(event.target, true);
  else if (event.target.matches(".box")) activate(event);
});
document.addEventListener("input", ({ target }) => {
  const canvas = target.closest(".drawing").querySelector(".canvas");
  if (target.type === "search") {
    find(target, false);
  } else if (target.type === "range") {
    const share = canvas.scrollTop / canvas.scrollHeight;
    canvas.style.setProperty("--zoom", target.value / 100);
    canvas.scrollTop = share * canvas.scrollHeight;
  } else {
    const part = all(canvas, ".part")[target.selectedIndex];
    canvas.scrollBy(0, part.getBoundingClientRect().top - canvas.getBoundingClientRect().top);
  }
});

// The source starts at its first finding.
for (const pane of all(document, ".source")) {
  const line = document.getElementById(pane.dataset.start);
  if (line) centre(line, pane);
  pane.scrollLeft = 0;
}

// A drawing that is larger than its pane starts at the call, or else at its first box.
for (const pane of all(document, ".flow, .canvas")) {
  const box = pane.querySelector(".box.call") ?? pane.querySelector(".box");
  if (!box) continue;
  centre(box, pane);
  if (box.matches(".call")) pane.scrollBy(0, pane.clientHeight / 2 - 16);
  else pane.scrollTop = 0;
}
