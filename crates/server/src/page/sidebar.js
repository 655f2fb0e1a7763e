// The list of conversations, which is a drawer on a narrow screen.

import { byId, clone, update } from "./dom.js";
import { library } from "./library.js";

const list = byId("conversations");
const drawer = byId("drawer");
/** By the conversation's id. @type {Map<string, any>} */
const entries = new Map();

/** @param {string} id */
function newEntry(id) {
  const entry = clone("entry");
  const [link, button] = entry.children;
  link.href = `#${id}`;
  link.onclick = closeDrawer;
  button.onclick = () => {
    byId("doomed").textContent = `“${link.textContent}” and its receipts will be gone for good.`;
    byId("delete").onclick = () => {
      byId("confirm").close();
      // The button that had the focus is about to go.
      byId("new").focus();
      library.delete(id);
    };
    byId("confirm").showModal();
  };
  return entry;
}

/** @param {string} currentId */
export function drawSidebar(currentId) {
  const { headings } = library;
  const ids = new Set(headings.map(({ id }) => id));
  for (const [id, entry] of entries) {
    if (ids.has(id)) continue;
    entry.remove();
    entries.delete(id);
  }
  headings.forEach(({ id, title }, index) => {
    if (!entries.has(id)) entries.set(id, newEntry(id));
    const entry = entries.get(id);
    const [link, button] = entry.children;
    update(link, { textContent: title, title, ariaCurrent: id === currentId ? "page" : "false" });
    update(button, { ariaLabel: `Delete ${title}` });
    if (list.children[index] !== entry) list.insertBefore(entry, list.children[index] ?? null);
  });
}

export function closeDrawer() {
  drawer.close();
}

byId("menu").onclick = () => {
  drawer.append(byId("sidebar"));
  drawer.showModal();
};
drawer.onclose = () => drawer.open || document.body.prepend(byId("sidebar"));
// The list fills the drawer, so only a click beside it has this target.
drawer.addEventListener("click", ({ target }) => target === drawer && closeDrawer());
