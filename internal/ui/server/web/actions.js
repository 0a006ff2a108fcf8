// Every button of a move opens the same dialog. It lists the buckets that the server says the action touches,
// and its request names that list, so that the server refuses it if the list has changed.

import { useEffect, useState } from "preact/hooks";
import { change, Failed, read, sleep } from "./api.js";
import { ACTIONS, chosen } from "./controls.js";
import { count, plural, words } from "./format.js";
import { open, refresh } from "./store.js";
import { button, Dialog, fullName, html, Listing, name, note, Note, table, useLoaded, waiting, way } from "./ui.js";

const CUTOVER_OPTIONS = ["allow_unguarded", "allow_shared_drift", "timeout", "max_pause"];

// Each action has its options, and says what happens, given the first of its moves and all of them.
const DIALOGS = {
  retry: {
    kind: "main", options: ["hold", "force"],
    says(_, moves) {
      const going = moves.filter((m) => m.goal === "cutover" && m.phase !== "moved").length;
      return `Everything that has stopped goes on. ${going > 0 ? `${plural(going, "bucket")} will be cut over once in sync, unless you hold at ready.` : "No bucket is cut over."}`;
    },
  },
  resume: { kind: "main", says: () => "The copy, the verify and the cutover go on." },
  repair: { kind: "main", says: (m) => `The rows that differ are copied again from ${m.source}, over those on ${m.target}. Then all are compared.` },
  cutover: { kind: "main", options: CUTOVER_OPTIONS, says: (m) => `${m.target} becomes the owner once both copies are shown to be equal. Writers wait once, for at most the longest pause.` },
  hold: { says: () => "The copy stays in sync at ready, until you cut over. A cutover that is already committing still ends." },
  move: { options: ["hold", "force"], says: (m) => `A new move to ${m.target} is queued. It cuts over by itself, unless you hold at ready.` },
  rollback: { options: [...CUTOVER_OPTIONS, "force"], says: (m) => `${m.way_back ? m.target : m.source} becomes the owner again, with the writes made since. Writers wait once more.` },
  verify: {
    says: (m) => (m.live ? `Every row is read on ${m.source} and on ${m.target}, and compared. No row is changed.`
      : "The old copy is compared with the owner, whose newer writes differ too. No row is changed."),
  },
  tune: { options: ["max_copy_rate", "copy_workers", "max_pause", "throttle_writers"], says: () => "A field that you leave empty stays as it is." },
  pause: { says: () => "The copy, the verify and the cutover stop. A long read, such as that of a table without a key, begins again on resume. The stream goes on, so WAL does not pile up." },
  cancel: {
    kind: "risky",
    says: (m) => (m.way_back ? `${m.source} stays the owner, and the copy on ${m.target} is no longer kept in sync. A later rollback takes longer.`
      : `${m.source} stays the owner and loses nothing. What was copied to ${m.target} is deleted.`),
  },
  cleanup: {
    options: ["now", "send"],
    says: (m) => `The rows left on ${leftOn(m)} are deleted, once the owner answers and they are shown to be unchanged. This cannot be undone, and a later rollback copies everything again.`,
  },
  force_cleanup: { kind: "risky", says: (m) => `The rows left on ${leftOn(m)} are deleted now, though they may hold a write that the owner lacks. This cannot be undone.` },
};

const leftOn = (member) => (member.phase === "cancelled" ? member.target : member.source);
const labelOf = (action, wayBack) => (action === "cancel" && wayBack ? "Close the way back" : ACTIONS[action]);

// standing says in a few words where a member is.
export function standing(member) {
  const { live, phase, goal, failure } = member;
  if (phase === "cancelled") {
    if (member.rollback) return `${failure ? "rollback given up" : "way back closed"}; stays on ${member.source}`;
    return `${failure ? "left behind" : "cancelled"}${member.copy_kept ? "; its copy is kept" : ""}`;
  }
  if (!live) return phase === "done" ? "moved" : failure ? "moved; cleanup refused" : "moved; old copy kept";
  const aim = phase === "moved" ? "finishing" : { hold: "held", cutover: "to be cut over", cancel: "being cancelled" }[goal];
  return `${member.stopped ? "stopped" : member.paused ? "paused" : words(phase)}, ${aim}`;
}

// orderButton names the number of buckets, unless the order is for one move.
export function orderButton(order, { buckets, wayBack, kind = DIALOGS[order.action].kind, causes, before } = {}) {
  const label = labelOf(order.action, wayBack);
  return button(buckets ? `${label} (${count(buckets)})` : label, () => (before?.(), open(OrderDialog, { order, causes })), kind);
}

function OrderDialog({ order, causes = [], close }) {
  const { action } = order, { says, kind, options = [] } = DIALOGS[action];
  const [round, setRound] = useState(0), scope = useLoaded((signal) => read("scope", order, { signal }), [round]);
  const moves = scope.value?.moves ?? [], [first] = moves, label = labelOf(action, first?.way_back);
  async function submit(fields) {
    try {
      const answer = await change("act", { ...order, scope: scope.value.id, ...chosen(fields) });
      if (answer.refused.length > 0) {
        const [cause] = answer.refused, some = answer.touched + answer.refused.length > 1;
        throw new Failed({ ...cause, lead: some ? `Done for ${plural(answer.touched, "bucket")}, and refused for ${count(answer.refused.length)}. The first: ` : "Not done: " });
      }
      if (!answer.done) open(Dialog, { title: label, children: html`<p>It is still deleting, and goes on if you close this, unless serve stops or its configuration changes. “Finished” shows the outcome.</p>` });
      if (action === "verify" || action === "repair") open(ReportDialog, { title, move: first, report: answer.report });
    } catch (error) {
      if (error.code !== 0) setRound(round + 1); // the list is then the one that another press would touch
      throw error;
    } finally {
      refresh.routes();
      refresh["finished moves"]();
    }
  }
  const title = html`${label}${first && [": ", moves.length === 1 ? ["bucket ", name(first.bucket)] : plural(moves.length, "bucket")]}`;
  const cells = (m) => [fullName(m.bucket), way(m), html`${standing(m)}${action === "force_cleanup" && html`<p class="dim why">${m.failure.problem}</p>`}`];
  return html`<${Dialog} title=${title} close=${close} label=${label} kind=${action === "cleanup" ? "risky" : kind} submit=${first && submit}
    options=${options} causes=${[...causes, ...moves.slice(0, 100).map((m) => m.failure)]}>
    ${!scope.value ? waiting(scope) : !first ? html`<p>This touches no bucket now.</p>` : html`
      <p>${says(first, moves)} It touches ${moves.length === 1 ? "this bucket" : `these ${count(moves.length)} buckets`}, and no other.</p>
      <${Listing} headings=${["bucket", "way", "state"]} items=${moves} cells=${cells} />`}
  <//>`;
}

export function differences(report) {
  if (!report?.differences?.length) return null;
  const cells = (d) => [name(d.bucket ?? "–"), name(d.table), name(d.key), d.detail || d.problem, d.source_version ?? "–", d.target_version ?? "–"];
  return html`${table(["bucket", "table", "differing key", "problem", "version on the source", "on the target"], report.differences, cells)}
    ${report.truncated && html`<p class="dim">More keys may differ.</p>`}`;
}

export function waitNote(progress, beside) {
  const { waiting_for, obstacle } = progress;
  const problem = obstacle ? `It cannot be cut over: ${obstacle}` : `Waiting for ${waiting_for}`;
  return waiting_for && html`<${Note} cause=${{ ...progress, problem }} bad=${!!obstacle} beside=${beside} />`;
}

// ReportDialog follows a comparison until it is answered. That of old copies comes with its report.
function ReportDialog({ title, move: asked, report: answered, close }) {
  const [{ move, report }, setDetail] = useState({ move: { comparing: !answered }, report: answered });
  const comparing = move.comparing && move.goal !== "cancel" && !move.error;
  useEffect(() => {
    // A report of a move that has ended first is an older one. If a server is down, the notices say so.
    const next = (now) => ({ move: now.move, report: now.move.live && !now.move.cutover_at && now.report });
    if (comparing) sleep(0.5).then(() => read(`moves/${asked.id}`)).then((now) => setDetail(next(now)), () => setDetail({ move: { ...move } }));
  }, [move]);
  const differing = report?.differences?.length ?? 0;
  return html`<${Dialog} title=${title} close=${close}>
    ${comparing ? html`<p role="status">Comparing. It goes on if you close this.</p>${waitNote(move)}`
      : move.comparing || !report ? note(move.error ?? "The move has ended before the comparison did.", true) : html`
        <p>
          ${report.rows_repaired > 0 && `${plural(report.rows_repaired, "row")} copied again. `}${plural(report.rows_compared, "row")} compared.${" "}
          <b class=${differing ? "alarm" : null}>${differing ? `Keys that differ: ${count(differing)}.` : "No key differs."}</b>
        </p>
        ${differing > 0 && answered && html`<p class="dim">What the owner has taken since differs too.</p>`}
        ${differences(report)}`}
  <//>`;
}
