#!/usr/bin/env node
// The `cagekit` command.

import { addon } from "./addon.js";

// Remove Node's own signal handlers, which would end the process or open the debugger while the
// command runs. Adding a listener and removing it again restores a signal's default action.
const ignore = (): void => undefined;
for (const signal of ["SIGINT", "SIGTERM", "SIGUSR1"]) {
  process.on(signal, ignore);
  process.off(signal, ignore);
}

// `cagekit doctor` names this script in its AppArmor profile.
process.env.CAGEKIT_LAUNCHER = __filename;

addon.command(process.argv.slice(2));
