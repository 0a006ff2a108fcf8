// Buckets are drawn on a canvas, since ten thousand elements would be slow.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { openBucket, sizeText } from "./buckets.js";
import { html, name } from "./ui.js";

// treemap cuts a rectangle into one tile for each item, by halving their weight across the longer side.
export function treemap(items, width, height) {
  const sums = [0], tiles = [];
  for (const item of items) sums.push(sums.at(-1) + item.weight);
  function cut(from, to, x, y, w, h) {
    if (to - from === 1) return tiles.push({ ...items[from], x, y, w, h });
    const half = (sums[from] + sums[to]) / 2;
    let middle = from + 1;
    while (middle < to - 1 && Math.abs(sums[middle + 1] - half) < Math.abs(sums[middle] - half)) middle++;
    const share = (sums[middle] - sums[from]) / (sums[to] - sums[from]);
    if (w >= h) {
      cut(from, middle, x, y, w * share, h);
      cut(middle, to, x + w * share, y, w * (1 - share), h);
    } else {
      cut(from, middle, x, y, w, h * share);
      cut(middle, to, x, y + h * share, w, h * (1 - share));
    }
  }
  if (items.length > 0) cut(0, items.length, 0, 0, width, height);
  return tiles;
}

// Canvas calls paint when its inputs, its size or the colours change. paint returns the tiles, which the pointer can name and open.
export function Canvas({ id, label, paint, inputs }) {
  const node = useRef(), tiles = useRef([]), [tip, setTip] = useState(null);
  useLayoutEffect(() => {
    const canvas = node.current, dark = matchMedia("(prefers-color-scheme: dark)");
    function draw() {
      const { clientWidth: width, clientHeight: height } = canvas, style = getComputedStyle(canvas), colors = new Map();
      Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
      const pen = Object.assign(canvas.getContext("2d"), { font: `12px ${style.fontFamily}`, textBaseline: "top" });
      pen.scale(devicePixelRatio, devicePixelRatio);
      tiles.current = paint(pen, width, height, (color) => colors.get(color) ?? colors.set(color, style.getPropertyValue(`--${color}`)).get(color));
    }
    draw(); // with the text around it, so that a click never meets the tiles of an earlier answer
    const resizes = new ResizeObserver(draw);
    resizes.observe(canvas);
    dark.addEventListener("change", draw);
    return () => (resizes.disconnect(), dark.removeEventListener("change", draw));
  }, inputs);
  const at = ({ offsetX: x, offsetY: y }) => tiles.current.find((t) => x >= t.x && x < t.x + t.w && y >= t.y && y < t.y + t.h);
  const point = (event) => setTip(at(event) && { bucket: at(event).bucket, place: { left: `${Math.min(event.clientX + 12, innerWidth - 300)}px`, top: `${event.clientY + 16}px` } });
  return html`
    <canvas id=${id} ref=${node} role="img" aria-label=${label} class=${tip ? "pointing" : null}
      onClick=${(event) => at(event) && openBucket(at(event).bucket)} onMouseMove=${point} onMouseLeave=${() => setTip(null)} />
    ${tip && html`<div class="tip" style=${tip.place}>bucket ${name(tip.bucket)}: ${sizeText(tip.bucket)}</div>`}`;
}
