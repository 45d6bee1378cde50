// Scrolling, the viewer and its keys. All HTML comes from the server, which escapes it.
"use strict";

const one = (selector, root = document) => root.querySelector(selector);
const viewer = one("#viewer");
const coder = one("#coder");
const question = one("#audit")?.dataset.question;
const blind = new URLSearchParams(location.search).get("blind");
const VERDICTS = { a: "accept", r: "reject", y: "yes", n: "no", s: "unsure" };
const SYNONYMS = { ArrowRight: "j", ArrowLeft: "k", z: "u" };
const ORIGIN_DELAY = 250; // ms; a face that is passed over costs the server no scan
const saved = []; // what can be undone, the latest last
let current = null; // the card whose face is open
let busy = false;
let landmarks = false;
let loading = null;

async function ask(address, fields) {
  let reply;
  try {
    reply = await fetch(address, fields && { method: "POST", body: new URLSearchParams(fields) });
  } catch {
    throw new Error("the server does not answer, so this is not known to be saved");
  }
  if (!reply.ok) throw Object.assign(new Error(await reply.text()), { status: reply.status });
  return reply;
}

function say(text, isError = false) {
  Object.assign(one("#said"), { textContent: text, className: isError ? "error" : "faint" });
}

// A key that comes while a face is on its way is dropped, so that nobody judges a face that they have not seen.
async function alone(work) {
  if (busy) return;
  viewer.ariaBusy = busy = true;
  try {
    await work();
  } catch (error) {
    if (!viewer.open) viewer.showModal();
    if (error.status === 409) await show(current);
    say(error.message, true);
  } finally {
    viewer.ariaBusy = busy = false;
  }
}

function loadMore() {
  const link = one("#more");
  loading ??= link && (async () => {
    const page = new DOMParser().parseFromString(await (await ask(link.href)).text(), "text/html");
    one("[data-list]").append(...one("[data-list]", page).children);
    const next = one("#more", page);
    nearEnd.unobserve(link);
    if (next) {
      link.href = next.getAttribute("href");
      nearEnd.observe(link);
    } else link.remove();
  })().finally(() => (loading = null));
  return loading;
}

const nearEnd = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && loadMore(), { rootMargin: "1200px" });

function redraw(card, content) {
  const rank = one(".rank", card).textContent;
  card.replaceChildren(content);
  one(".rank", card).textContent = rank;
}

function markup(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}

async function show(card) {
  const options = new URLSearchParams({ ...(question && { question }), ...(blind && { blind }) });
  const page = markup(await (await ask(`/faces/${card.dataset.face}?${options}`)).text());
  current = card;
  redraw(card, one("#card", page).content);
  one("#face").replaceChildren(page);
  drawLandmarks();
  if (!viewer.open) viewer.showModal();
  (blind && !question ? one("[name=facs]") : viewer).focus();
  const origin = one("[data-origin]");
  setTimeout(async () => {
    if (origin?.isConnected) origin.append(markup(await (await ask(origin.dataset.origin)).text()));
  }, ORIGIN_DELAY);
  await one(".crop img").decode().catch(() => {});
}

function drawLandmarks() {
  one(".crop img").src = `/faces/${current.dataset.face}/crop.jpg${landmarks ? "?landmarks=1" : ""}`;
}

async function move(forwards) {
  if (forwards && !current.nextElementSibling) await loadMore();
  const card = forwards ? current.nextElementSibling : current.previousElementSibling;
  await show(card ?? current);
  return Boolean(card);
}

function coderName() {
  if (!coder.value.trim()) setCoder(prompt("Reviews are saved under your name. What is it?") ?? "");
  return coder.value;
}

function setCoder(name) {
  coder.value = localStorage.coder = name;
}

async function judge(verdict) {
  const card = current;
  const form = one("#review");
  const inputs = [...form.querySelectorAll("input")];
  const recoded = inputs.some((input) => input.value !== input.defaultValue || input.checked !== input.defaultChecked);
  const fields = { verdict, coder: coderName(), question: question ?? "", recoded: recoded ? "1" : "" };
  const reply = await ask(`/faces/${card.dataset.face}/reviews`, [...new FormData(form), ...Object.entries(fields)]);
  const { sequence, card: html } = await reply.json();
  saved.push({ card, sequence, coder: fields.coder });
  redraw(card, markup(html));
  card.classList.add("saved");
  const done = `Saved no. ${one(".rank", card).textContent} (${verdict}) as ${fields.coder}.`;
  say(done);
  if (!(await move(true))) say(`${done} That was the last face.`);
}

async function undo() {
  if (!saved.length) return say("Nothing is left to undo on this page.");
  const { card, ...fields } = saved.at(-1);
  await ask(`/faces/${card.dataset.face}/undo`, fields);
  saved.pop();
  card.classList.toggle("saved", saved.some((other) => other.card === card));
  await show(card);
  say(`Undid the review of no. ${one(".rank", card).textContent}.`);
}

const ACTIONS = {
  j: () => move(true),
  k: () => move(false),
  u: undo,
  q: () => viewer.close(),
  e() {
    one("[name=facs]").focus();
    one("[name=facs]").select();
  },
  l() {
    landmarks = !landmarks;
    drawLandmarks();
  },
  async c() {
    await navigator.clipboard.writeText(current.dataset.face);
    say("Copied the face's id.");
  },
};

function press(key) {
  if (!one(`[data-key="${CSS.escape(key)}"]`, viewer)) return false;
  alone(key in VERDICTS ? () => judge(VERDICTS[key]) : ACTIONS[key]);
  return true;
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = target.matches("input:not([type=checkbox]), select");
  let taken = false;
  if (!viewer.open) {
    const first = one("a[data-face]");
    if ((taken = key === "Enter" && first && (target === document.body || target === coder))) alone(() => show(first));
  } else if (key === "Enter" && target.matches("input, select")) taken = event.repeat || press("a");
  else if (key === "Escape" && typing) taken = !viewer.focus(); // leaves the field, and keeps the viewer open
  else if (!typing && !(event.repeat && key.toLowerCase() in VERDICTS)) taken = press(SYNONYMS[key] ?? key.toLowerCase());
  if (taken) event.preventDefault();
});

document.addEventListener("click", (event) => {
  const card = event.target.closest("a[data-face]");
  if (card && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    say("");
    alone(() => show(card));
  }
  const button = event.target.closest("[data-key]");
  if (button) press(button.dataset.key);
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.id === "review") event.preventDefault();
  else if (form.elements.coder) form.elements.coder.value = event.submitter?.hasAttribute("formaction") ? "" : coderName();
});

viewer.addEventListener("close", () => current?.focus());
coder.addEventListener("input", () => setCoder(coder.value));
coder.value = (question && new URLSearchParams(location.search).get("coder")) || localStorage.coder || "";
if (one("#more")) nearEnd.observe(one("#more"));
if (new URLSearchParams(location.search).has("face")) one("a[data-face]")?.click();
