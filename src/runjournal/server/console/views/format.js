// Numbers, times and text as people read them.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
// Colours and cursor movements, and titles and links.
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)/g;
// Controls, and what takes no room or turns text round.
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

export const compact = (number) => COMPACT.format(number);
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const cost = (usd) => (usd == null ? "" : `$${usd.toFixed(usd > 0 && usd < 0.01 ? 4 : 2)}`);
export const moment = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const titleOf = (run) => run.title.trim() || run.id;
export const withoutCodes = (text) => text.replace(TERMINAL_CODES, "");
export const revealed = (text) =>
  text.replace(INVISIBLE, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);
export const sentence = (text) =>
  text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");

export function age(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes}m`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)}h` : `${Math.floor(minutes / 1440)}d`;
}

/** With no `to`, until now. */
export const elapsedMs = (from, to) => Math.max(0, (to ? new Date(to) : Date.now()) - new Date(from));

export function duration(from, to) {
  const ms = elapsedMs(from, to);
  const s = Math.floor(ms / 1000);
  if (s < 60) return to && s < 10 ? `${(ms / 1000).toFixed(1)}s` : `${s}s`;
  return s < 3600
    ? `${Math.floor(s / 60)}m ${s % 60}s`
    : `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
}
