// Closes the open sandboxes and pools when the process or the worker exits. They would end with the
// process anyway, but closing completes their audit files.

import { type Handle, native } from "./native.js";

const EXIT_TIMEOUT_MS = 10_000;
const WAIT_INTERVAL_MS = 100;

const openHandles = new Set<WeakRef<Handle>>();
const finalizer = new FinalizationRegistry<WeakRef<Handle>>((entry) => openHandles.delete(entry));
const backgroundTasks = new Set<Handle>();

/** Closes a sandbox or a pool at exit, without keeping it from being garbage collected. */
export function closeAtExit(handle: Handle): void {
  const entry = new WeakRef(handle);
  openHandles.add(entry);
  finalizer.register(handle, entry);
}

/** Cancels a background task at exit. Call the returned function if the task ends before that. */
export function cancelAtExit(task: Handle): () => void {
  backgroundTasks.add(task);
  return () => backgroundTasks.delete(task);
}

process.on("exit", () => {
  // The event loop has stopped, so no callback can run. Cancelling the tasks that carry callbacks
  // keeps a closing sandbox from waiting for one.
  for (const task of backgroundTasks) native.cancel(task);

  const handles = [...openHandles].flatMap((entry) => entry.deref() ?? []);
  const outcomes = handles.map((handle) => native.begin("close", handle, {}, null));
  const deadline = performance.now() + EXIT_TIMEOUT_MS;
  for (const outcome of outcomes) {
    if ("failure" in outcome) continue;
    while (performance.now() < deadline) {
      if (native.wait(outcome.value, WAIT_INTERVAL_MS)) break;
    }
  }
});
