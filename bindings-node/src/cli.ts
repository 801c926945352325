#!/usr/bin/env node
// The `cagekit` command.

import { native } from "./native.js";

// Node's own handlers would end the process, or open its debugger, under the command. Removing the
// last listener leaves a signal with its default action.
const ignore = (): void => undefined;
for (const signal of ["SIGINT", "SIGTERM", "SIGUSR1"]) process.on(signal, ignore).off(signal, ignore);

native.command(process.argv.slice(2));
