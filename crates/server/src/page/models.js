// What the server offers at the moment, or why that is not known.

import { listModels, Problem } from "./api.js";

/** @typedef {import("./api.js").Model} Model */

const RECONNECT_MS = 2000;

class Models extends EventTarget {
  /** @type {Model[]} */
  all = [];
  /** @type {Problem | null} */
  problem = null;
  /** @type {Promise<Model[]>} */
  #latest;
  #timer = 0;

  /** The model of this name, or else the server's first. @param {string} id @returns {Model | undefined} */
  pick(id) {
    return this.all.find((model) => model.id === id) ?? this.all[0];
  }

  async refresh() {
    this.#latest = listModels();
    // An answer to an older request, perhaps with an older key, must not win.
    for (let awaited; awaited !== this.#latest; ) {
      awaited = this.#latest;
      await awaited.catch(() => {});
    }
    const before = this.problem;
    try {
      this.all = await this.#latest;
      const none = "This server has no model that can chat. Serve one with --model.";
      this.problem = this.all.length ? null : new Problem("wrong_task", none);
    } catch (problem) {
      this.problem = problem;
    }
    clearTimeout(this.#timer);
    if (this.problem?.code === "unreachable") this.#timer = setTimeout(() => this.refresh(), RECONNECT_MS);
    if (before && !this.problem) this.dispatchEvent(new Event("recover"));
    this.dispatchEvent(new Event("change"));
  }
}

export const models = new Models();
