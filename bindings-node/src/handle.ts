// Makes the native calls, waits for them, and runs their callbacks.
//
// A native call never runs JavaScript. When it needs a callback, its task sends a question, which
// names the callback. This file runs the callback, and sends back the answer.

import { setImmediate } from "node:timers/promises";
import { inspect } from "node:util";

import type { Abortable } from "./arguments.js";
import { fromFailure } from "./errors.js";
import { nextEvent } from "./events.js";
import { cancelAtExit, closeAtExit } from "./exit.js";
import { addon, type Outcome, type Question, type RawHandle } from "./addon.js";

/** Callbacks, by the name that a question uses. */
export type Callbacks = Readonly<Record<string, unknown>>;

/** The name of a question whose only value is another task, to be served until it ends. */
const SERVE_IN_BACKGROUND = "serveInBackground";

/**
 * An error from one of these callbacks is its answer, whereas one from any other ends the call.
 * These may take long, and the call may end without them, so they are not awaited.
 */
const REFUSING_CALLBACKS = ["approve", "tool", "audit"];

/**
 * A native object, with the callbacks that its calls may need. The raw handle is `null` for the
 * calls that need no object, such as `start`. A call's name is in the table of `cagekit-bridge`.
 */
export class NativeHandle {
  constructor(
    private readonly rawHandle: RawHandle | null,
    private readonly callbacks: Callbacks = {},
  ) {}

  /**
   * Wraps a sandbox or a pool that a call on this handle made. The result has the same callbacks,
   * and is closed when the process exits, unless it was detached or found by its id.
   */
  adopt(rawHandle: RawHandle): NativeHandle {
    closeAtExit(rawHandle);
    return new NativeHandle(rawHandle, this.callbacks);
  }

  /** Makes a call that never waits. */
  query<T>(name: string, args: object = {}): T {
    return unwrap(addon.query(name, this.rawHandle as RawHandle, args)) as T;
  }

  /** Makes a call that may wait. `options` is the user's own object, which the addon checks. */
  async call<T>(name: string, args: object = {}, options?: unknown): Promise<T> {
    const { signal, otherOptions } = takeSignal(options);
    signal?.throwIfAborted();
    const task = unwrap(addon.begin(name, this.rawHandle, args, otherOptions));
    const callbacks = { ...this.callbacks, ...(otherOptions as object) };
    const result = runToEnd(task, callbacks, { isBackground: false });
    if (!signal) return (await result) as T;

    let onAbort = (): void => undefined;
    const aborted = new Promise<never>((_, reject) => {
      // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors -- any reason
      onAbort = () => reject(signal.reason);
    });
    signal.addEventListener("abort", onAbort);
    try {
      return (await Promise.race([aborted, result])) as T;
    } finally {
      signal.removeEventListener("abort", onAbort);
      addon.cancel(task);
    }
  }
}

/**
 * Gives a copy of some options the prototype of the original. The addon refuses options with
 * inherited members, and could not tell from a plain copy.
 */
export function withPrototypeOf(original: object, copy: object): object {
  return Object.setPrototypeOf(copy, Object.getPrototypeOf(original) as object | null) as object;
}

function unwrap<T>(outcome: Outcome<T>): T {
  if ("failure" in outcome) throw fromFailure(outcome.failure);
  return outcome.value;
}

/**
 * Separates `signal` from the other options. A non-object is passed on, for the addon to refuse.
 */
function takeSignal(options: unknown): { signal: AbortSignal | undefined; otherOptions: unknown } {
  if (typeof options !== "object" || options === null || !("signal" in options)) {
    return { signal: undefined, otherOptions: options };
  }
  const { signal, ...rest } = options as Abortable;
  if (signal != null && typeof signal.throwIfAborted !== "function") {
    throw new TypeError("`signal` must be an AbortSignal");
  }
  return { signal, otherOptions: withPrototypeOf(options, rest) };
}

/** Answers a task's questions until it ends, and returns its result. An error cancels the task. */
async function runToEnd(
  task: RawHandle,
  callbacks: Callbacks,
  { isBackground }: { isBackground: boolean },
): Promise<unknown> {
  try {
    for (;;) {
      const event = await nextEvent(task, isBackground);
      if (!("reply" in event)) return unwrap(event);

      if (event.name === SERVE_IN_BACKGROUND) {
        const backgroundTask = event.values[0] as RawHandle;
        const serving = runToEnd(backgroundTask, callbacks, { isBackground: true });
        void serving.finally(cancelAtExit(backgroundTask));
        addon.answer(event.reply, null);
      } else if (REFUSING_CALLBACKS.includes(event.name)) {
        void answerOrRefuse(event, callbacks);
      } else {
        await runCallback(event, callbacks);
        addon.answer(event.reply, null);
        // Yield, or a command whose output never pauses would starve the rest of the event loop.
        await setImmediate();
      }
    }
  } finally {
    addon.cancel(task);
  }
}

function runCallback({ name, values }: Question, callbacks: Callbacks): unknown {
  return (callbacks[name] as (...values: unknown[]) => unknown)(...values);
}

async function answerOrRefuse(question: Question, callbacks: Callbacks): Promise<void> {
  try {
    const returned = await runCallback(question, callbacks);
    addon.answer(question.reply, question.name === "audit" ? null : returned);
  } catch (error) {
    addon.refuse(question.reply, error instanceof Error ? String(error) : inspect(error));
  }
}
