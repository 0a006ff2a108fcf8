// printable shows what would otherwise be invisible, or turn the line around.
export const printable = (text) => (text === "" ? "''" : text.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`));

// shorten drops the middle, since long names often differ only at their ends.
export function shorten(text, most) {
  const characters = [...text];
  return characters.length <= most ? text : `${characters.slice(0, most / 2).join("")}…${characters.slice(1 - most / 2).join("")}`;
}

export const count = (n) => Math.round(n).toLocaleString("en");
export const plural = (n, noun, nouns = `${noun}s`) => `${count(n)} ${n === 1 ? noun : nouns}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const clock = (time) => new Date(time).toLocaleString("sv");
export const timeOfDay = (time) => clock(time).slice(11, 16);
export const milliseconds = (ms) => (ms == null ? "–" : `${ms.toFixed(1)} ms`);
export const words = (phase) => phase.replace("_", " ");
export const fits = (text, search) => text.toLowerCase().includes(search.trim().toLowerCase());
export const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

export function bytes(n) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let unit = 0;
  for (; n >= 1024 && unit < units.length - 1; unit++) n /= 1024;
  return `${+n.toFixed(1)} ${units[unit]}`;
}

export function duration(seconds) {
  if (seconds < 90) return `${seconds < 10 ? +seconds.toFixed(1) : Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}
