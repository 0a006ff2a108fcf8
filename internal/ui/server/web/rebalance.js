import { useState } from "preact/hooks";
import { orderButton } from "./actions.js";
import { change, read } from "./api.js";
import { ACTIONS } from "./controls.js";
import { estimated } from "./estimate.js";
import { bytes, clock, count, milliseconds, percent, plural, words } from "./format.js";
import { open, state } from "./store.js";
import { advice, bar, button, Dialog, html, Listing, name, names, note, Note, table, useLoaded, waiting, way } from "./ui.js";

const AN_HOUR = 3_600_000;

export const openPlan = () => open(PlanDialog);
export const openDrain = (shard) => open(DrainDialog, { shard });

// download saves a plan as the file that rebalance --plan reads.
function download(plan) {
  const lines = plan.moves.map((move) => `${JSON.stringify(move.bucket)} ${move.source} ${move.target}  # ${bytes(move.bytes)}\n`);
  const href = URL.createObjectURL(new Blob(["# A bucketshift plan. Run it with: bucketshift rebalance --plan FILE\n", lines.join("")]));
  Object.assign(document.createElement("a"), { href, download: "plan.txt" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const moveText = (move) => `${move.bucket} ${move.source} → ${move.target}`;

function planBody(plan, more) {
  const amount = (holding) => (plan.by === "count" ? holding.buckets : holding.bytes);
  const most = Math.max(...plan.shards.flatMap((shard) => [amount(shard.before), amount(shard.after)]));
  const holding = (h) => [`${bytes(h.bytes)} in ${plural(h.buckets, "bucket")}`, bar(amount(h) / most)];
  const { before, after, threshold } = plan.spread, any = plan.moves.length > 0;
  const cells = (move) => [name(move.bucket), way(move), bytes(move.bytes), move === plan.moves[0] && html`<span class="tag">canary</span>`];
  return html`
    <div class="heading apart">
      <b>${any ? `${plural(plan.moves.length, "move")} of ${bytes(plan.bytes)} in all` : "Nothing to move"}</b>
      <div class="buttons">${any && button("Download", () => download(plan))}${more}</div>
    </div>
    ${!plan.drain && html`<p>The largest distance from an even share ${any ? `goes from ${percent(before)} to ${percent(after)}` : `is ${percent(before)}`}.</p>`}
    ${plan.shortfall && note(`It stays above the threshold of ${percent(threshold)}: ${plan.shortfall}.`)}
    ${plan.notes.slice(0, 10).map((text) => note(text))}
    ${estimated(plan.estimate)}
    ${table(["shard", "before", "after", "needs"], plan.shards, (shard) => [name(shard.name), holding(shard.before), holding(shard.after), bytes(shard.needs_bytes)])}
    ${plan.splits.length > 0 && html`<${Listing} headings=${["split", "on", "into"]} items=${plan.splits}
      cells=${(split) => [name(split.bucket), name(split.shard), names(split.into, 0)]} />`}
    ${any && html`<${Listing} headings=${["bucket", "way", "size", ""]} items=${plan.moves} cells=${cells} text=${moveText} />`}`;
}

// A plan is run by its id, so that the request is as small for any plan.
function PlanDialog({ close }) {
  const [by, setBy] = useState("size"), other = by === "size" ? "count" : "size";
  const planned = useLoaded((signal) => read("plan", { by }, { signal }), [by]), plan = planned.value;
  return html`<${Dialog} title=${`A plan by ${by}`} close=${close} label=${plan?.moves.length > 0 && `Run this plan (${count(plan.moves.length)})`}
    submit=${plan && (() => change("rebalance", { plan: plan.id }))}>
    ${plan ? planBody(plan, button(`Plan by ${other} instead`, () => setBy(other))) : waiting(planned, "Measuring the buckets…")}
  <//>`;
}

// DrainDialog offers to empty a shard, or says whether one that is empty is safe to remove.
function DrainDialog({ shard, close }) {
  const found = useLoaded(async (signal) => {
    const plan = await read("plan", { drain: shard }, { signal });
    return plan.moves.length > 0 ? { plan } : { removal: await read("drain", { shard }, { signal }) };
  }, []);
  const { plan, removal } = found.value ?? {};
  const obstacle = (parts) => html`<${Note} cause=${{ problem: advice({ advice: parts }, ["cleanup"]) }}>
    ${parts.some((part) => part.action === "cleanup") && orderButton({ action: "cleanup", shard }, { before: close })}
  <//>`;
  return html`<${Dialog} title=${["Drain ", name(shard)]} close=${close} label=${plan && `Drain (${count(plan.moves.length)})`}
    submit=${plan && (() => change("drain", { shard, plan: plan.id }))}>
    ${plan ? planBody(plan) : !removal ? waiting(found, "Measuring the buckets…") : html`
      <p>${name(shard)} ${removal.safe_to_remove ? "is safe to remove: take it out of the configuration and of the clients." : "is not safe to remove yet."}</p>
      ${removal.advice?.map(obstacle)}`}
  <//>`;
}

function stepState(run, step) {
  if (step.state === "skipped") return `skipped: ${step.note}`;
  if (step.state === "pending") return run.state === "running" ? "waits for its turn" : "not begun";
  const phase = words(step.phase ?? "queued");
  return step.phase === "moved" ? phase : { paused: `paused while ${phase}`, cancelling: "being cancelled" }[run.state] ?? phase;
}

const STEP_HEADINGS = ["step", "bucket", "way", "size", "state"];
const stepCells = (run) => (step) => [count(step.n), name(step.bucket), way(step), bytes(step.bytes), stepState(run, step)];

// SteerDialog lists the buckets that a run has yet to move. Those only become fewer, so the request names just the run.
function SteerDialog({ run, label, kind, path, says, close }) {
  const left = useLoaded(async (signal) => {
    const now = (await read("rebalance", {}, { signal })).run;
    return now.id === run.id ? now.steps.filter((step) => step.state === "pending" || step.state === "moving") : [];
  }, []);
  const submit = () => change(`rebalance/${path}`, { expect: { id: run.id, state: path === "resume" ? run.state : undefined } });
  return html`<${Dialog} title=${label} close=${close} label=${label} kind=${kind} submit=${left.value && submit}>
    ${!left.value ? waiting(left) : html`
      <p>${says} It touches the ${plural(left.value.length, "bucket")} that rebalance ${run.id} has yet to move. Any other move goes on.</p>
      <${Listing} headings=${STEP_HEADINGS} items=${left.value} cells=${stepCells(run)} text=${moveText} />`}
  <//>`;
}

export function Run() {
  const { run } = state;
  if (!run || (!run.live && Date.now() - new Date(run.ended_at) > AN_HOUR)) return null;
  const { canary } = run, left = run.moves_total - run.moves_done, abandoned = run.state === "cancelled";
  const offer = (label, kind, path, says) => button(`${label} (${count(left - run.moves_skipped)})`, () => open(SteerDialog, { run, label, kind, path, says }), kind);
  const stuck = state.servers.outdated && ["running", "cancelling"].includes(run.state);
  const steps = abandoned ? [] : run.steps.filter((step) => step.state === "skipped" || run.live);
  return html`<section id="rebalance">
    <div class="heading">
      <h2>${run.drain === null ? "Rebalance" : ["Drain of ", name(run.drain)]}</h2>
      <p><span class="tag">${stuck ? "waiting for the configuration" : run.state}</span></p>
      <div class="buttons">
        ${run.state === "running" && offer("Pause the rebalance", undefined, "pause", "Its moves pause, and no other begins.")}
        ${run.state === "paused" && offer(ACTIONS.resume_rebalance, "main", "resume", "Its moves go on, and are cut over.")}
        ${run.state === "stopped" && offer(ACTIONS.resume_rebalance, "main", "resume", "What has failed is tried again, and is cut over. A canary that was over its limits is accepted.")}
        ${run.live && run.state !== "cancelling" && offer(ACTIONS.cancel_rebalance, "risky", "cancel", "Buckets that have moved stay where they are now. The other moves are abandoned.")}
        ${run.state === "done" && state.status?.shards.includes(run.drain) && button("Is it safe to remove?", () => openDrain(run.drain))}
      </div>
    </div>
    <div class="card">
      <p>
        <b>${count(run.moves_done)} of ${plural(run.moves_total, "bucket")} moved</b>, ${bytes(run.bytes_done)} of ${bytes(run.bytes_total)}
        ${abandoned ? `; left where they were: ${count(left)}` : run.moves_skipped > 0 && `, ${count(run.moves_skipped)} skipped`}
        ${canary.bucket !== null && html`<span class="dim"> · the canary, bucket ${name(canary.bucket)}, held its writers for ${milliseconds(canary.pause_ms)}</span>`}
      </p>
      ${bar(run.bytes_total ? run.bytes_done / run.bytes_total : run.moves_done / run.moves_total)}
      ${run.failure && html`<${Note} bad cause=${run.failure} beside=${Object.keys(ACTIONS)} />`}
      ${steps.length > 0 && table(STEP_HEADINGS, steps, stepCells(run), left)}
    </div>
  </section>`;
}

export function Auto() {
  if (!state.auto?.on) return null;
  const { stopped, decisions } = state.auto;
  const resume = () => open(Dialog, { title: "Resume [auto]", label: "Resume", children: html`<p>It decides again at its next round.</p>`, submit: () => change("auto/resume", {}) });
  const cells = (d) => [html`<time>${clock(d.at)}</time>`, d.action, html`<p class="why">${d.what}</p>`, html`<p class="why">${d.reason}</p>`];
  return html`<section id="auto">
    <div class="heading"><h2>Decided by [auto]</h2></div>
    ${stopped !== null && html`<${Note} bad cause=${{ problem: `It has stopped: ${stopped}` }}>${button("Resume", resume, "main")}<//>`}
    ${decisions.length === 0 ? html`<p class="empty">Nothing has needed a decision yet.</p>`
      : html`<div class="card">${table(["when", "action", "what", "why"], decisions.toReversed().slice(0, 8), cells)}</div>`}
  </section>`;
}
