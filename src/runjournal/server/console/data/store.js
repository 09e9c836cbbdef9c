// State that views subscribe to, and what the browser keeps for us.

export class Store {
  #listeners = new Set();

  subscribe(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  set(fields) {
    Object.assign(this, fields);
    for (const listener of [...this.#listeners]) listener();
  }
}

// Keys have the path, since one origin may mount several servers. A browser may refuse storage.
function kept(area) {
  const key = (name) => `runjournal:${location.pathname}:${name}`;
  const refused = new Map();
  return {
    get(name) {
      try {
        return refused.get(name) ?? window[area].getItem(key(name)) ?? "";
      } catch {
        return "";
      }
    },
    set(name, value) {
      try {
        if (value) window[area].setItem(key(name), value);
        else window[area].removeItem(key(name));
        refused.delete(name);
      } catch {
        // It then lasts until a reload.
        refused.set(name, value);
      }
    },
  };
}

export const forTab = kept("sessionStorage");
export const forBrowser = kept("localStorage");
