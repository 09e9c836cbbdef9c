// A scrolling list that draws only the pages of rows near the viewport. The others are empty boxes of their height.
import { Icon } from "./parts.js";
import { Component, html, useLayoutEffect, useRef, useState } from "./ui.js";

const PAGE_PX = 900;
const MARGIN = "900px 0px";
const AT_END_PX = 40;

class Page extends Component {
  state = { near: false };
  element = { current: null };

  componentDidMount() {
    this.unwatch = this.props.watch(this.element.current, (near) => near === this.state.near || this.setState({ near }));
  }

  componentWillUnmount() {
    this.unwatch?.();
  }

  shouldComponentUpdate({ eager, estimate }, { near }) {
    const wasShown = this.props.eager || this.state.near;
    if (wasShown && !eager && !near) this.measured = { estimate, height: this.element.current.getBoundingClientRect().height };
    return wasShown || eager || near || estimate !== this.props.estimate;
  }

  render({ from, to, row, eager, estimate }, { near }) {
    const shown = eager || near;
    const height = this.measured?.estimate === estimate ? this.measured.height : estimate;
    return html`
      <div class=${shown ? "page" : "page blank"} ref=${this.element} style=${{ height: shown ? "" : `${height}px` }}>
        ${shown && Array.from({ length: to - from }, (_, n) => row(from + n))}
      </div>
    `;
  }
}

function paginate(count, height) {
  const pages = [];
  for (let n = 0, page; n < count; n++) {
    if (!page || page.estimate >= PAGE_PX) pages.push((page = { from: n, estimate: 0 }));
    page.to = n + 1;
    page.estimate += height(n);
  }
  return pages;
}

/** Returns a function that tells a listener whether an element is near the viewport of its list. */
function useNearness() {
  const [watch] = useState(() => {
    const listeners = new Map();
    const tell = (entries) => entries.forEach((entry) => listeners.get(entry.target)?.(entry.isIntersecting));
    let observer;
    return (element, listener) => {
      observer ??= new IntersectionObserver(tell, { root: element.closest(".scroller"), rootMargin: MARGIN });
      listeners.set(element, listener);
      observer.observe(element);
      return () => (listeners.delete(element), observer.unobserve(element));
    };
  });
  return watch;
}

/** Keeps to the end as the content grows, until the reader scrolls up or unfolds something. */
function useFollowing(scroller, enabled) {
  const [away, setAway] = useState(false);
  const state = useRef({ pinned: enabled, top: 0 }).current;
  const atEnd = ({ scrollHeight, scrollTop, clientHeight }) => scrollHeight - scrollTop - clientHeight < AT_END_PX;
  const pin = (pinned) => setAway(!(state.pinned = pinned));
  const keepUp = () => {
    const box = scroller.current;
    if (!box) return;
    if (!state.pinned) return enabled && atEnd(box) && pin(true);
    box.scrollTop = box.scrollHeight;
    state.top = box.scrollTop;
  };
  useLayoutEffect(() => {
    if (!enabled) return;
    const box = scroller.current;
    const resizes = new ResizeObserver(keepUp);
    resizes.observe(box);
    resizes.observe(box.firstElementChild);
    box.addEventListener("scroll", () => {
      if (atEnd(box)) pin(true);
      else if (box.scrollTop < state.top) pin(false);
      state.top = box.scrollTop;
    });
    box.addEventListener("click", (event) => event.target.closest("[aria-expanded=false]") && pin(false), true);
    return () => resizes.disconnect();
  }, []);
  return [away, () => (pin(true), keepUp())];
}

/** `height(n)` guesses a row's pixels, and `row(n)` draws it. `handle` gets a function that scrolls to a row. */
export function Windowed({ count, height, row, follow = false, label, before, children, handle }) {
  const scroller = useRef();
  const watch = useNearness();
  const [away, toEnd] = useFollowing(scroller, follow);
  const pages = paginate(count, height);
  const eager = (n) => (follow ? n >= pages.length - 2 : n < 2);
  if (handle) {
    handle.current = (index) => {
      const n = pages.findIndex((page) => index < page.to);
      const page = scroller.current.querySelectorAll(".page")[n];
      page.scrollIntoView({ block: "nearest" });
      // By then the page has been drawn.
      const settle = () => page.children[index - pages[n].from]?.scrollIntoView();
      requestAnimationFrame(() => requestAnimationFrame(() => requestAnimationFrame(settle)));
    };
  }
  return html`
    <div class="windowed">
      <div class="scroller" ref=${scroller} tabindex="0" role="region" aria-label=${label}>
        <div class="content">
          ${before}
          ${pages.map((page, n) => html`<${Page} key=${n} ...${page} row=${row} watch=${watch} eager=${eager(n)} />`)}
          ${children}
        </div>
      </div>
      ${away && html`<button class="to-end" onClick=${toEnd}><${Icon} name="down" /> Latest</button>`}
    </div>
  `;
}
