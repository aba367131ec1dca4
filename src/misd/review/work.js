// The answers so far, their undo history, and the copy that outlives a reload.
"use strict";

const UNDO_DEPTH = 1000;

class Work {
  constructor(digest) {
    this.key = `misd-review:${digest}`;
    this.answers = new Map(); // a card's index → its label
    this.skipped = new Set();
    this.history = [];
    this.place = null; // the card and the filters in view
    this.unsaved = false; // changed since the CSV was last saved
    this.stored = true; // the browser holds all of this
    this.load();
  }

  /** A label of null leaves the card unanswered. */
  change(index, { label = null, skipped = false }) {
    const before = { label: this.answers.get(index) ?? null, skipped: this.skipped.has(index) };
    this.history = [...this.history.slice(1 - UNDO_DEPTH), { index, ...before }];
    this.apply({ index, label, skipped });
  }

  /** Gives the index of the card that changed back. */
  undo() {
    const step = this.history.pop();
    this.apply(step);
    return step.index;
  }

  apply({ index, label, skipped }) {
    if (label !== (this.answers.get(index) ?? null)) this.unsaved = true;
    if (label === null) this.answers.delete(index);
    else this.answers.set(index, label);
    if (skipped) this.skipped.add(index);
    else this.skipped.delete(index);
  }

  load() {
    try {
      const { answers, skipped, history, place, unsaved } = JSON.parse(localStorage[this.key]);
      const kept = { answers: new Map(answers), skipped: new Set(skipped), history: [...history] };
      Object.assign(this, kept, { place, unsaved });
    } catch {
      // Nothing was kept, or storage is off, which `store` finds out.
    }
  }

  store() {
    const { history, place, unsaved } = this;
    const kept = { answers: [...this.answers], skipped: [...this.skipped], history, place, unsaved };
    try {
      localStorage.setItem(this.key, JSON.stringify(kept));
      this.stored = true;
    } catch {
      this.stored = false;
    }
  }

  get atRisk() {
    return this.unsaved && !this.stored && this.answers.size > 0;
  }
}
