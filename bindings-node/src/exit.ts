// Closes what is open when the process or the worker exits. The sandboxes would end with the
// process anyway; this also completes their audit files.

import { type Handle, native } from "./native.js";

const MILLISECONDS_AT_EXIT = 10_000;

const open = new Set<WeakRef<Handle>>();
const collected = new FinalizationRegistry<WeakRef<Handle>>((entry) => open.delete(entry));
const background = new Set<Handle>();

export function closeAtExit(handle: Handle): void {
  const entry = new WeakRef(handle);
  open.add(entry);
  collected.register(handle, entry);
}

/** Gives the function to call when the task has ended by itself. */
export function stopAtExit(task: Handle): () => void {
  background.add(task);
  return () => background.delete(task);
}

process.on("exit", () => {
  // No callback can be awaited now, so nothing may wait for one.
  for (const task of background) native.cancel(task);
  const handles = [...open].flatMap((entry) => entry.deref() ?? []);
  const closing = handles.map((handle) => native.begin("close", handle, {}, null));
  const deadline = performance.now() + MILLISECONDS_AT_EXIT;
  for (const begun of closing) {
    while ("value" in begun && performance.now() < deadline && !native.wait(begun.value, 100));
  }
});
