import { bytes, count, duration, milliseconds } from "./format.js";
import { facts, html } from "./ui.js";

// estimated shows what a move or a plan will cost, and what each figure rests on.
export function estimated(estimate) {
  if (!estimate) return null;
  return html`<div class="estimate">
    ${facts([
      ["estimated rows", count(estimate.rows)], ["disk on the target", bytes(estimate.disk_bytes)], ["WAL on the target", bytes(estimate.wal_bytes)],
      ["time", duration(estimate.seconds)], ["pause", milliseconds(estimate.pause_ms)],
    ])}
    <details>
      <summary class="dim">What these estimates rest on</summary>
      ${Object.entries(estimate.bases).map(([figure, basis]) => html`<p><b>${figure === "wal" ? "WAL" : figure}:</b> ${basis}</p>`)}
    </details>
  </div>`;
}
