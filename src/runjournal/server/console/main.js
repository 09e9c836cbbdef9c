import { App } from "./views/app.js";
import { html, render } from "./views/ui.js";

render(html`<${App} />`, document.body);
