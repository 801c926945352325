// Waits for a native task's events, and keeps the process alive only while a call is waiting.

import { setInterval } from "node:timers";

import { addon, type Outcome, type Question, type RawHandle } from "./addon.js";

/** About 12 days. The timer is only there to hold the event loop open. */
const KEEP_ALIVE_INTERVAL_MS = 2 ** 30;

const wakeByToken = new Map<number, () => void>();
const notifier = addon.createNotifier((token) => wakeByToken.get(token)?.());
const keepAlive = setInterval(() => undefined, KEEP_ALIVE_INTERVAL_MS).unref();
let lastToken = 0;
let foregroundWaiters = 0;

/**
 * Waits until a task has an event. Waiting for a background task does not keep the process alive.
 */
export async function nextEvent(
  task: RawHandle,
  isBackground: boolean,
): Promise<Outcome | Question> {
  // The addon takes a token as an unsigned 32-bit number, so the counter wraps around.
  lastToken = (lastToken + 1) >>> 0;
  const token = lastToken;

  if (!isBackground) {
    foregroundWaiters += 1;
    if (foregroundWaiters === 1) keepAlive.ref();
  }
  try {
    for (;;) {
      const event = addon.poll(task, notifier, token);
      if (event) return event;
      await new Promise<void>((wake) => wakeByToken.set(token, wake));
    }
  } finally {
    wakeByToken.delete(token);
    if (!isBackground) {
      foregroundWaiters -= 1;
      if (foregroundWaiters === 0) keepAlive.unref();
    }
  }
}
