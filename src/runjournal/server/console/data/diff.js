// Reads a git patch into lines to show.

const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;
const NOTABLE = /^(new file|deleted file|rename from|old mode|new mode|Binary files|GIT binary patch)/;

/** `files` are `{name, added, removed, line}`, and `lines` are `{kind, text, before?, after?, file?}`. */
export function parsePatch(patch) {
  const files = [];
  const lines = [];
  let file, before, after, inHunk;
  for (const text of patch.split("\n")) {
    const hunk = text[0] === "@" && HUNK.exec(text);
    if (text.startsWith("diff --git ")) {
      files.push((file = { name: nameOf(text), added: 0, removed: 0, line: lines.length }));
      lines.push({ kind: "file", text: file.name, file });
      inHunk = false;
    } else if (!file || !text) {
      continue;
    } else if (hunk) {
      [before, after, inHunk] = [Number(hunk[1]), Number(hunk[2]), true];
      lines.push({ kind: "hunk", text });
    } else if (!inHunk) {
      if (NOTABLE.test(text)) lines.push({ kind: "hunk", text: text.replace("GIT binary patch", "binary file") });
    } else if (text[0] === "+") {
      file.added++;
      lines.push({ kind: "added", text, after: after++ });
    } else if (text[0] === "-") {
      file.removed++;
      lines.push({ kind: "removed", text, before: before++ });
    } else {
      lines.push(text[0] === " " ? { kind: "same", text, before: before++, after: after++ } : { kind: "hunk", text });
    }
  }
  return { files, lines };
}

function nameOf(header) {
  if (!header.endsWith('"')) return header.slice(header.lastIndexOf(" b/") + 3);
  // Git quotes a name beyond ASCII, with its bytes in octal.
  const quoted = header.slice(header.lastIndexOf(' "b/') + 4, -1);
  return quoted.replace(/(\\[0-7]{3})+/g, (run) =>
    new TextDecoder().decode(Uint8Array.from(run.split("\\").slice(1), (octal) => parseInt(octal, 8))),
  );
}
