// Small helpers. Text from the user, the model or the server only ever goes into text nodes.

/** @param {string} id @returns {any} */
export const byId = (id) => document.getElementById(id);

/** @param {string} id A template's. @returns {any} */
export const clone = (id) => byId(id).content.firstElementChild.cloneNode(true);

/** @param {string} tag @param {object} [properties] @returns {any} */
export const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

/**
 * Assigns only what differs, which keeps selections and spares the layout.
 * @param {any} node @param {Record<string, unknown>} properties
 */
export function update(node, properties) {
  for (const [name, value] of Object.entries(properties)) {
    if (node[name] !== value) node[name] = value;
  }
}

/** Shows a text, or hides its node if it is empty. @param {Element} node @param {string} text */
export const show = (node, text) => update(node, { textContent: text, hidden: !text });

/** Tells a screen reader. @param {string} text */
export function announce(text) {
  byId("status").textContent = text;
}

/** @param {string} text @param {HTMLElement} button Its label tells how it went. */
export async function copy(text, button) {
  const label = button.lastElementChild;
  const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
  label.textContent = copied || copyByCommand(text) ? "Copied" : "Could not copy";
  announce(label.textContent);
  setTimeout(() => (label.textContent = "Copy"), 2000);
}

/** Over plain HTTP, as from a phone, there is no `navigator.clipboard`. @param {string} text */
function copyByCommand(text) {
  const focused = /** @type {HTMLElement} */ (document.activeElement);
  const field = element("textarea", { value: text, readOnly: true, className: "unseen" });
  document.body.append(field);
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  focused.focus();
  return copied;
}

/** @param {string} name @param {string} json */
export function download(name, json) {
  const href = URL.createObjectURL(new Blob([json], { type: "application/json" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
