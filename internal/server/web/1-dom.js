// The scripts are joined in the order of their names. Text reaches the page only as text nodes, never as HTML.

const $ = (selector) => document.querySelector(selector);

// el makes an element from "tag.class", its properties and its children. A child that is false or null is left out.
function el(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = Object.assign(document.createElement(tag), properties);
  node.classList.add(...classes);
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter((child) => child !== false && child != null);

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// fill keeps the children if nothing has changed, so that a refresh does not take away a click, the focus or a selection.
function fill(parent, ...children) {
  const fresh = el("div", {}, children);
  if (fresh.innerHTML !== parent.innerHTML) parent.replaceChildren(...fresh.childNodes);
}

// printable shows what would otherwise be invisible, or turn the line around.
const printable = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
const name = (text) => el("bdi", {}, text === "" ? "''" : printable(text));
const count = (n) => Math.round(n).toLocaleString("en");
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const clock = (time) => new Date(time).toLocaleString("sv");

function bytes(n) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let unit = 0;
  for (; n >= 1024 && unit < units.length - 1; unit++) n /= 1024;
  return `${+n.toFixed(1)} ${units[unit]}`;
}

function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function bar(share) {
  const done = el("div");
  done.style.width = `${(100 * Math.min(1, Math.max(0, share || 0))).toFixed(1)}%`;
  return el("div.bar", {}, done);
}

const button = (label, onclick, kind) => el(kind ? `button.${kind}` : "button", { type: "button", onclick }, label);
const note = (text, bad) => el(bad ? "p.note.bad" : "p.note", {}, text);
const facts = (pairs) => el("dl.facts", {}, pairs.map(([term, value, alarm]) => el("div", {}, el("dt", {}, term), el(alarm ? "dd.alarm" : "dd", {}, value))));

const MAX_ROWS = 100;

function table(headings, items, cells) {
  return el("div.table", {},
    el("table", {},
      el("thead", {}, el("tr", {}, headings.map((heading) => el("th", {}, heading)))),
      el("tbody", {}, items.slice(0, MAX_ROWS).map((item) => el("tr", {}, cells(item).map((cell) => el("td", {}, cell)))))),
    items.length > MAX_ROWS && el("p.dim", {}, `and ${count(items.length - MAX_ROWS)} more`));
}

// ask opens a dialog. With an action it stays open until that succeeds, and shows why it did not.
function ask(title, body, { label, action, kind = "main" } = {}) {
  const failure = el("div", { role: "alert" });
  const back = button(action ? "Back" : "Close", () => dialog.close());
  const confirm = action && el(`button.${kind}`, { type: "submit" }, label);
  const form = el("form", {}, el("h2", {}, title), body, el("footer", {}, failure, el("div.buttons", {}, back, confirm)));
  const dialog = el("dialog", { onclose: () => dialog.remove() }, form);
  back.autofocus = !form.querySelector("[autofocus]"); // so that a stray Enter confirms nothing
  form.onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await action(form.elements);
      dialog.close();
    } catch (error) {
      fill(failure, note(error.message, true));
    }
    confirm.disabled = false;
  };
  document.body.append(dialog);
  dialog.showModal();
  dialog.scrollTop = 0;
  return dialog;
}

// opening runs what fetches a dialog's facts, and shows its failure in one.
function opening(open) {
  return (...args) => open(...args).catch((error) => ask("That did not work", note(error.message, true)));
}
