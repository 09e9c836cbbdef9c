// Cuts a growing text into pieces, so that a delta costs only the last piece and a view can skip the rest.

// Past this a piece ends at the next break between Markdown blocks, which leaves no seam.
const SOFT = 1500;
// Here it ends wherever it is: after a line if possible, or else after a word.
const HARD = 8000;
const FENCE = /^[ \t]*(?:(?:[-*+]|\d+[.)]) +)?(`{3,}(?=[^`]*$)|~{3,})(.*)/;
const CONTINUES = /^(\s|[-*+] |\d+[.)] )/;

/** The pieces' `text` adds up to the whole. `fence` reopens a code block that a piece begins in. */
export class Pieces {
  list = [{ text: "", fence: "" }];
  #unsettled = false;

  add(delta) {
    this.list.at(-1).text += delta;
    this.#unsettled = true;
  }

  settled() {
    if (this.#unsettled) {
      for (let last, cut; (cut = findCut((last = this.list.at(-1))));) {
        this.list.push({ text: last.text.slice(cut.at), fence: cut.fence });
        last.text = last.text.slice(0, cut.at);
      }
      this.#unsettled = false;
    }
    return this.list;
  }
}

function findCut({ text, fence }) {
  if (text.length <= SOFT) return null;
  const head = text.slice(0, HARD);
  let at = 0;
  let afterBlank = false;
  for (let end; (end = head.indexOf("\n", at)) >= 0; at = end + 1) {
    const line = head.slice(at, end);
    if (at > SOFT && afterBlank && !fence && line && !CONTINUES.test(line)) return { at, fence };
    const [, marks, info] = FENCE.exec(line) ?? [];
    if (marks && !fence) fence = marks;
    else if (marks?.startsWith(fence) && !info.trim()) fence = "";
    afterBlank = !line.trim();
  }
  if (text.length <= HARD) return null;
  const inPair = /[\ud800-\udbff]$/.test(head);
  return { at: at || head.lastIndexOf(" ") + 1 || HARD - inPair, fence };
}
