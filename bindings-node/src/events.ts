// Waits for a native task's events, and keeps the process alive only while somebody does.

import { setInterval } from "node:timers";

import { type Handle, native, type Outcome, type Question } from "./native.js";

const waiting = new Map<number, () => void>();
const bell = native.bell((token) => waiting.get(token)?.());
const keepAlive = setInterval(() => undefined, 2 ** 30).unref();
let lastToken = 0;
let holds = 0;

/** A background task alone does not keep the process alive. */
export async function nextEvent(task: Handle, isBackground = false): Promise<Outcome | Question> {
  const token = (lastToken = (lastToken + 1) >>> 0);
  if (!isBackground && holds++ === 0) keepAlive.ref();
  try {
    for (;;) {
      const event = native.poll(task, bell, token);
      if (event) return event;
      await new Promise<void>((wake) => waiting.set(token, wake));
    }
  } finally {
    waiting.delete(token);
    if (!isBackground && --holds === 0) keepAlive.unref();
  }
}
