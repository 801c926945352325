// Makes the native calls, waits for them, and runs the callbacks that they ask for.

import { setImmediate } from "node:timers/promises";
import { inspect } from "node:util";

import { fromFailure } from "./errors.js";
import { nextEvent } from "./events.js";
import { closeAtExit, stopAtExit } from "./exit.js";
import { type Handle, native, type Outcome, type Question } from "./native.js";
import type { Abortable } from "./options.js";

/** By the name that a question has. */
export type Callbacks = Readonly<Record<string, unknown>>;

/** These may take long, and the call may end without them. What they throw is their answer. */
const VERDICTS = ["approve", "tool", "audit"];

function unwrap<T>(outcome: Outcome<T>): T {
  if ("failure" in outcome) throw fromFailure(outcome.failure);
  return outcome.value;
}

/** Gives a copy the original's prototype, so that the addon can refuse what it inherits. */
export function copyOf(original: object, members: object): object {
  return Object.setPrototypeOf(members, Object.getPrototypeOf(original) as object | null) as object;
}

/** Anything else is left as it is, for the addon to refuse. */
function withoutSignal(options: unknown): [unknown, AbortSignal | undefined] {
  if (typeof options !== "object" || options === null || !("signal" in options)) {
    return [options, undefined];
  }
  const { signal, ...rest } = options as Abortable;
  if (signal != null && typeof signal.throwIfAborted !== "function") {
    throw new TypeError("`signal` must be an AbortSignal");
  }
  return [copyOf(options, rest), signal];
}

/** A native object, with the callbacks that its calls may need. */
export class Remote {
  constructor(
    private readonly handle: Handle | null,
    readonly callbacks: Callbacks = {},
  ) {}

  /** A sandbox or a pool that came of this, and so has the same callbacks. */
  adopt(handle: Handle): Remote {
    closeAtExit(handle);
    return new Remote(handle, this.callbacks);
  }

  query<T>(name: string, given: object = {}): T {
    return unwrap(native.query(name, this.handle as Handle, given)) as T;
  }

  async call<T>(name: string, given: object = {}, options?: unknown): Promise<T> {
    const [rest, signal] = withoutSignal(options);
    signal?.throwIfAborted();
    const task = unwrap(native.begin(name, this.handle, given, rest));
    const attending = attend(task, { ...this.callbacks, ...(rest as object) }, false);
    if (!signal) return (await attending) as T;

    let abort = (): void => undefined;
    const aborted = new Promise<never>((_, reject) => {
      // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors -- the caller's own
      abort = () => reject(signal.reason);
    });
    signal.addEventListener("abort", abort);
    try {
      return (await Promise.race([aborted, attending])) as T;
    } finally {
      signal.removeEventListener("abort", abort);
      native.cancel(task);
    }
  }
}

async function attend(task: Handle, callbacks: Callbacks, isBackground: boolean): Promise<unknown> {
  try {
    for (;;) {
      const event = await nextEvent(task, isBackground);
      if (!("reply" in event)) return unwrap(event);
      if (event.name === "attend") {
        const records = event.values[0] as Handle;
        void attend(records, callbacks, true).finally(stopAtExit(records));
        native.answer(event.reply, null);
      } else if (VERDICTS.includes(event.name)) {
        void decide(event, callbacks);
      } else {
        await invoke(event, callbacks);
        native.answer(event.reply, null);
        // Output that never pauses must not keep the loop from its other work.
        await setImmediate();
      }
    }
  } finally {
    native.cancel(task);
  }
}

function invoke({ name, values }: Question, callbacks: Callbacks): unknown {
  return (callbacks[name] as (...values: unknown[]) => unknown)(...values);
}

async function decide(question: Question, callbacks: Callbacks): Promise<void> {
  try {
    const returned = await invoke(question, callbacks);
    native.answer(question.reply, question.name === "audit" ? null : returned);
  } catch (error) {
    native.refuse(question.reply, error instanceof Error ? String(error) : inspect(error));
  }
}
