// The parts that every view uses. Preact sets all text as text, so no name can become HTML.

import htm from "htm";
import { h } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { ACTIONS, OPTIONS, optionsIn } from "./controls.js";
import { count, fits, printable, shorten } from "./format.js";

export const html = htm.bind(h);

export const SHORT_NAME = 32;
const PAGE_ROWS = 100;

export function name(text, most = SHORT_NAME) {
  const whole = printable(text), short = shorten(whole, most);
  return html`<bdi title=${short === whole ? null : whole}>${short}</bdi>`;
}

export const fullName = (text) => html`<bdi class="full">${printable(text)}</bdi>`;
export const shardName = (shard) => name(shard, 18);
export const way = ({ source, target }) => html`${shardName(source)} → ${shardName(target)}`;
export const names = (some, total) => html`${some.map((text, i) => [i > 0 && ", ", name(text)])}${total > some.length && ` and ${count(total - some.length)} more`}`;
export const button = (label, onClick, kind) => html`<button type="button" class=${kind} onClick=${onClick}>${label}</button>`;
export const bar = (share) => html`<div class="bar"><div style=${{ width: `${100 * Math.min(1, Math.max(0, share || 0))}%` }} /></div>`;

export const facts = (pairs) => html`<dl class="facts">
  ${pairs.map(([term, value, alarm]) => html`<div><dt>${term}</dt><dd class=${alarm ? "alarm" : null}>${value}</dd></div>`)}
</dl>`;

// advice words a remedy. In place of a command or a flag it names the control, if that is among those beside it.
export function advice({ remedy, advice: parts }, beside = []) {
  return (parts ?? [{ text: remedy }]).map(({ text, action, option, value, imperative }) => {
    const field = OPTIONS[option] && html`<b>“${OPTIONS[option].label}”</b>${value && ` set to ${value}`}`;
    if (beside.includes(action)) return html`${imperative && "press "}<b>“${ACTIONS[action]}”</b>${field && [" with ", field]}`;
    return field && beside.includes(option) && (!action || action === "move") ? field : text; // the dialog of a new move is that action
  });
}

// Note shows a cause, which is a problem with its remedy.
export function Note({ cause, beside, bad, lead, children }) {
  return html`<div class=${bad ? "note bad" : "note"}>
    <p>${lead}${cause.problem}${cause.remedy && ["\nRemedy: ", advice(cause, beside)]}</p>
    ${children}
  </div>`;
}

export const note = (problem, bad) => html`<${Note} cause=${{ problem }} bad=${bad} />`;

// table shows the first items, of so many in all. A cell carries its heading, for a narrow screen.
export function table(headings, items, cells, total = items.length) {
  const shown = items.slice(0, PAGE_ROWS);
  return html`<div class="table">
    <table>
      <thead><tr>${headings.map((heading) => html`<th>${heading}</th>`)}</tr></thead>
      <tbody>${shown.map((item) => html`<tr key=${item.id}>${cells(item).map((cell, i) => html`<td data-label=${headings[i]}><div>${cell}</div></td>`)}</tr>`)}</tbody>
    </table>
    ${total > shown.length && html`<p class="dim">and ${count(total - shown.length)} more</p>`}
  </div>`;
}

// Listing is a table with pages, and a filter on each item's text. The filter belongs to no form, or Enter would confirm the dialog.
export function Listing({ headings, items, cells, text = (item) => item.bucket, search: initial = "" }) {
  const [{ search, from }, setView] = useState({ search: initial, from: 0 });
  const found = useMemo(() => items.filter((item) => fits(text(item), search)), [items, search]);
  const to = Math.min(found.length, from + PAGE_ROWS);
  return html`<div>
    ${(items.length > 8 || search !== "") && html`<div class="heading apart">
      <input type="search" form="none" placeholder="Filter" aria-label="Filter" value=${search}
        onInput=${(event) => setView({ search: event.target.value, from: 0 })} />
      <div class="buttons">
        <span class="dim">${to > 0 ? `${count(from + 1)} to ${count(to)} of ${count(found.length)}` : "nothing fits"}</span>
        ${from > 0 && button("Previous", () => setView({ search, from: from - PAGE_ROWS }))}
        ${to < found.length && button("Next", () => setView({ search, from: to }))}
      </div>
    </div>`}
    ${table(headings, found.slice(from, to), cells)}
  </div>`;
}

// useLoaded reads something, and again when its inputs change. It gives { value }, { error }, or {} meanwhile. A reading that is no longer wanted is aborted.
export function useLoaded(load, inputs) {
  const reading = useMemo(() => new AbortController(), inputs), [result, setResult] = useState({});
  useEffect(() => {
    const keep = (outcome) => reading.signal.aborted || setResult({ ...outcome, reading });
    Promise.resolve(load(reading.signal)).then((value) => keep({ value }), (error) => keep({ error }));
    return () => reading.abort();
  }, [reading]);
  return result.reading === reading ? result : {};
}

export const waiting = ({ error }, text = "Reading…") => (error ? html`<${Note} bad cause=${error} />` : html`<p class="dim" role="status">${text}</p>`);

function optionField(option, named) {
  const { label, hint, placeholder, range, choices, override } = OPTIONS[option], advised = named.findLast((part) => part.option === option);
  if (override && !advised) return null;
  if (choices) return html`<label key=${option}><span>${label}</span><select name=${option}>${choices.map(([value, text]) => html`<option value=${value}>${text}</option>`)}</select></label>`;
  if (placeholder) return html`<label key=${option}><span>${label}</span><input name=${option} placeholder=${placeholder} defaultValue=${advised?.value} autocomplete="off" ...${range} /></label>`;
  return html`<label key=${option} class=${override ? "override alarm" : null}><input type="checkbox" name=${option} />${label}${hint && html`<small class="dim">${hint}</small>`}</label>`;
}

// Dialog keeps its fields and buttons in view, while its body scrolls. With a submit it stays open until that succeeds, and shows why it did not.
// causes are the refusals and findings that it is about, whose remedies may name overrides.
export function Dialog({ title, close, label, submit, kind = "main", options = [], causes = [], fields, children }) {
  const node = useRef(), [busy, setBusy] = useState(false), [failures, setFailures] = useState([]);
  useLayoutEffect(() => {
    node.current.showModal();
    node.current.querySelector("[autofocus], .back").focus(); // so that a stray Enter confirms nothing
  }, []);
  async function onSubmit(event) {
    event.preventDefault();
    if (!submit || busy) return;
    setBusy(true);
    try {
      close(await submit(event.target.elements));
    } catch (error) {
      setFailures([...failures, error]);
    }
    setBusy(false);
  }
  const named = optionsIn(causes, failures), failure = !busy && failures.at(-1);
  return html`<dialog ref=${node} onClose=${() => close()}>
    <form onSubmit=${onSubmit}>
      <h2>${title}</h2>
      <div class="body">${children}</div>
      <footer>
        ${fields}
        ${options.map((option) => optionField(option, named))}
        <div role="alert">${failure && html`<${Note} bad lead=${failure.lead} cause=${failure} beside=${options} />`}</div>
        <div class="buttons">
          ${button(label ? "Back" : "Close", () => close(), "back")}
          ${label && html`<button type="submit" class=${kind} disabled=${busy || !submit}>${label}</button>`}
        </div>
      </footer>
    </form>
  </dialog>`;
}
