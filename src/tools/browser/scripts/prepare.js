/* exported preparePage */

// Runs in every frame before the page's own scripts.
function preparePage() {
  // With only a loopback interface, Chromium says that it is offline, and many apps then send nothing.
  Object.defineProperty(Navigator.prototype, "onLine", { get: () => true });
  watchTimers();
}

// A page often answers a click after a short timer, and nothing else shows that it is about to.
function watchTimers() {
  // A longer timer is more likely to hide a message than to show one.
  const MAX_DELAY = 1000;
  // A longer chain of timers is a loop, which never ends.
  const MAX_CHAIN = 3;
  /** @type {Set<number>} */
  const pending = new Set();
  let chain = 0;

  // A proxy looks like the browser's own function.
  window.setTimeout = new Proxy(window.setTimeout, {
    apply(setTimeout, receiver, parameters) {
      const [callback, delay, ...rest] = parameters;
      if (typeof callback !== "function" || delay > MAX_DELAY) {
        return Reflect.apply(setTimeout, receiver, parameters);
      }
      const position = chain + 1;
      const run = () => {
        pending.delete(id);
        chain = position;
        try {
          Reflect.apply(callback, window, rest);
        } finally {
          chain = 0;
        }
      };
      const id = Reflect.apply(setTimeout, receiver, [run, delay]);
      if (position <= MAX_CHAIN) pending.add(id);
      return id;
    },
  });
  for (const name of /** @type {const} */ (["clearTimeout", "clearInterval"])) {
    window[name] = new Proxy(window[name], {
      apply(clear, receiver, parameters) {
        pending.delete(parameters[0]);
        return Reflect.apply(clear, receiver, parameters);
      },
    });
  }

  // The isolated world asks with an event whether any timer is pending.
  window.addEventListener("cagekit-timers", (event) => {
    if (pending.size > 0) event.preventDefault();
  });
}
