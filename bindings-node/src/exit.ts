// Closes the open sandboxes and pools when the process or the worker exits. That completes a local
// sandbox's audit file, and ends a remote one, unless it was detached or found by its id.

import { addon, type RawHandle } from "./addon.js";

const EXIT_TIMEOUT_MS = 10_000;
const WAIT_INTERVAL_MS = 100;

const openHandles = new Set<WeakRef<RawHandle>>();
const finalizer = new FinalizationRegistry<WeakRef<RawHandle>>((entry) => {
  openHandles.delete(entry);
});
const backgroundTasks = new Set<RawHandle>();
let hasConnected = false;

/** Closes a sandbox or a pool at exit, without keeping it from being garbage collected. */
export function closeAtExit(handle: RawHandle): void {
  const entry = new WeakRef(handle);
  openHandles.add(entry);
  finalizer.register(handle, entry);
}

/** Has the exit also wait for the remote sandboxes that were garbage collected just before it. */
export function waitForDroppedAtExit(): void {
  hasConnected = true;
}

/** Cancels a background task at exit. Call the returned function if the task ends before that. */
export function cancelAtExit(task: RawHandle): () => void {
  backgroundTasks.add(task);
  return () => backgroundTasks.delete(task);
}

process.on("exit", () => {
  // The event loop has stopped, so no callback can run. Cancelling the tasks that carry callbacks
  // keeps a closing sandbox from waiting for one.
  for (const task of backgroundTasks) addon.cancel(task);

  const handles = [...openHandles].flatMap((entry) => entry.deref() ?? []);
  const outcomes = handles.map((handle) => addon.begin("close_at_exit", handle, {}, null));
  if (hasConnected) outcomes.push(addon.begin("wait_for_dropped", null, {}, null));
  const deadline = performance.now() + EXIT_TIMEOUT_MS;
  for (const outcome of outcomes) {
    if ("failure" in outcome) continue;
    while (performance.now() < deadline) {
      if (addon.wait(outcome.value, WAIT_INTERVAL_MS)) break;
    }
  }
});
