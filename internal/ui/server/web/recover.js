import { change, Failed } from "./api.js";
import { plural } from "./format.js";
import { open, refresh, state } from "./store.js";
import { button, Dialog, fullName, html, Listing, name, note, Note, table } from "./ui.js";

const MAX_NOTICES = 3, MAX_AT_ONCE = 100;

// recover makes one pass for each request. What that leaves keeps the dialog open, with its cause.
async function recover(requests) {
  const steps = [];
  for (const request of requests) {
    const { settled, unsettled, obstacle } = await change("recover", request).finally(refresh.routes);
    if (unsettled.length > 0) throw new Failed({ ...(obstacle ?? unsettled[0]), lead: "Not recovered: " });
    steps.push(...settled);
  }
  const children = steps.length === 0 ? html`<p>Nothing was left to recover.</p>` : table(["bucket", "outcome"], steps, (s) => [name(s.bucket), s.outcome]);
  open(Dialog, { title: "Recovered", children });
}

// RecoverDialog asks for an owner only where the shards do not show one, and suggests none.
function RecoverDialog({ bucket, problem, needs_owner: choose, close }) {
  const owner = html`<label>Its owner shall be <select name="owner" required>${["", ...(state.status?.shards ?? [])].map((shard) => html`<option value=${shard}>${shard}</option>`)}</select></label>`;
  return html`<${Dialog} title=${["Recover: bucket ", name(bucket)]} close=${close} label="Recover" kind=${choose ? "risky" : "main"} fields=${choose && owner}
    submit=${(fields) => recover([{ bucket, owner: fields.owner?.value }])}>
    ${note(problem, true)}
    <p>${choose ? "Look at the bucket's rows on each shard first. Writes that only another shard has will not be on the owner."
      : "The shards are asked what they know, and the bucket gets the one owner that follows from it."}</p>
  <//>`;
}

export const recoverNote = (fault, before) => html`<${Note} bad cause=${fault} beside=${["recover"]}>${button("Recover", () => (before?.(), open(RecoverDialog, fault)))}<//>`;

function UnsettledDialog({ faults, close }) {
  const clear = faults.filter((fault) => !fault.needs_owner).slice(0, MAX_AT_ONCE), chosen = new Set(clear);
  const cells = (fault) => [chosen.has(fault) && "✓", fullName(fault.bucket), html`<p class="why">${fault.problem}</p>`, button("Recover", () => open(RecoverDialog, fault))];
  return html`<${Dialog} title="Unsettled buckets" close=${close} label=${clear.length > 0 && `Recover the ${plural(clear.length, "ticked bucket")}`}
    submit=${() => recover(clear.map(({ bucket }) => ({ bucket })))}>
    <${Listing} headings=${["", "bucket", "problem", ""]} items=${faults} cells=${cells} />
  <//>`;
}

export const unsettledNotes = (faults) => [
  faults.slice(0, MAX_NOTICES).map((fault) => recoverNote(fault)),
  faults.length > MAX_NOTICES && html`<${Note} bad cause=${{ problem: `${plural(faults.length, "bucket")} are unsettled in all.` }}>
    ${button("List them", () => open(UnsettledDialog, { faults }))}
  <//>`,
];
