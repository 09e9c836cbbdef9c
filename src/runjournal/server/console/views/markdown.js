// Markdown from an agent is hostile. The parser makes no markup of its HTML, and the sanitiser checks the rest.
import DOMPurify from "../vendor/dompurify.js";
import { Marked } from "../vendor/marked.js";
import { html, useLayoutEffect, useRef } from "./ui.js";

const SAFE_URL = /^(https?:\/\/|mailto:)/i;
const MOST_CELLS = 20_000;
const ALLOWED = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(
      " ",
    ),
  ALLOWED_ATTR: ["href", "align", "start"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: SAFE_URL,
  ALLOW_ARIA_ATTR: false,
  ALLOW_DATA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};

const escaped = (text) => text.replace(/[&<>"]/g, (char) => `&#${char.charCodeAt(0)};`);

const marked = new Marked({
  breaks: true,
  tokenizer: { html() {}, tag() {} },
  renderer: {
    image: ({ raw }) => escaped(raw),
    // False leaves it to the usual renderer.
    link: ({ href, raw }) => !SAFE_URL.test(href) && escaped(raw),
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

// Short rows of a table are padded to its width, so a small text can ask for millions of cells.
function mostCells(text) {
  const lines = text.split("\n");
  return lines.length * Math.max(...lines.map((line) => line.split("|").length));
}

function nodesOf(text) {
  if (mostCells(text) > MOST_CELLS) return text;
  try {
    const nodes = DOMPurify.sanitize(marked.parse(text), ALLOWED);
    for (const link of nodes.querySelectorAll("a")) {
      Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
    }
    return nodes;
  } catch {
    // Deep nesting overflows the parser's stack.
    return text;
  }
}

export function Markdown({ text }) {
  const element = useRef();
  useLayoutEffect(() => element.current.replaceChildren(nodesOf(text)), [text]);
  return html`<div class="markdown" ref=${element} />`;
}
