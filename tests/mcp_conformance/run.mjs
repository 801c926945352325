// Runs MCP's conformance suite against `cagekit mcp --http`, and compares the results with
// expected.mjs. `scripts/test --full mcp` runs this as: node run.mjs CAGEKIT SUITE EMPTY_FOLDER
//
// The suite's own --expected-failures is not enough: it cannot say how a scenario must fail, or that
// a pass is vacuous.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import readline from "node:readline";

import { NOT_APPLICABLE, PASSING, VACUOUS } from "./expected.mjs";
import { startProxy } from "./proxy.mjs";

const TOKEN = "a-canary-that-is-the-token";
// This is the newest version that cagekit offers over HTTP, because later ones have no sessions.
const PROTOCOL_VERSION = "2025-11-25";
const TIMEOUT_MS = 10 * 60 * 1000;
const UNKNOWN_TOOL = "there is no tool named";

const [cagekit, suite, folder] = process.argv.slice(2);
const resultsFolder = path.join(folder, "results");

/** Starts the server with every built-in tool, so that the suite checks all their definitions. */
function startServer() {
  const policy = path.join(folder, "policy.toml");
  fs.writeFileSync(policy, 'tools = ["default", "browser"]');
  return spawn(cagekit, ["mcp", "--http", "0", "--config", policy], {
    env: { PATH: process.env.PATH, HOME: folder, CAGEKIT_TOKEN: TOKEN },
    stdio: ["ignore", "inherit", "pipe"],
    timeout: TIMEOUT_MS,
  });
}

/** Waits for the port that the server announces, and passes on all that the server prints. */
function readPort(server) {
  return new Promise((resolve, reject) => {
    const lines = readline.createInterface(server.stderr);
    lines.on("line", (line) => {
      console.error(line);
      const address = /http:\/\/127\.0\.0\.1:(\d+)\/mcp$/.exec(line);
      if (address) resolve(Number(address[1]));
    });
    lines.on("close", () => reject(new Error("the server ended before it gave its address")));
  });
}

/** Runs the scenarios. The suite's exit code is ignored, because some of them must fail. */
async function runSuite(port) {
  const proxy = await startProxy(port, TOKEN);
  const url = `http://127.0.0.1:${proxy.address().port}/mcp`;
  const flags = ["--suite", "all", "--spec-version", PROTOCOL_VERSION, "--output-dir", resultsFolder];
  const child = spawn(process.execPath, [suite, "server", "--url", url, ...flags], {
    stdio: ["ignore", "ignore", "inherit"],
    timeout: TIMEOUT_MS,
  });
  await once(child, "exit");
  proxy.close();
  proxy.closeAllConnections();
}

/** Returns each scenario's checks. The suite saves them in folders named server-SCENARIO-TIME. */
function readResults() {
  const results = new Map();
  for (const name of fs.readdirSync(resultsFolder)) {
    const scenario = /^server-(.+)-\d{4}-\d\d-\d\dT/.exec(name)[1];
    const text = fs.readFileSync(path.join(resultsFolder, name, "checks.json"), "utf8");
    results.set(scenario, JSON.parse(text));
  }
  return results;
}

function readExpectations() {
  const expectations = new Map();
  for (const scenario of PASSING) expectations.set(scenario, { outcome: "passed" });
  for (const scenario of VACUOUS) {
    expectations.set(scenario, { outcome: "vacuous", reason: "it accepts an unknown tool's error" });
  }
  for (const { reason, failures } of NOT_APPLICABLE) {
    for (const [scenario, failure] of Object.entries(failures)) {
      expectations.set(scenario, { outcome: "not applicable", reason, failure });
    }
  }
  return expectations;
}

/** Says how a scenario's checks differ from what is expected, or returns null if they do not. */
function findDifference(expected, checks) {
  if (!expected) return "expected.mjs does not list it";
  if (!checks) return "it did not run";

  // A warning or a skipped check counts as a failure, so that neither goes unnoticed.
  const failures = checks.filter((check) => !["SUCCESS", "INFO"].includes(check.status));
  if (expected.failure) {
    if (failures.length === 0) return "it now passes, so move it in expected.mjs";
    if (failures.length === 1 && failures[0].errorMessage?.includes(expected.failure)) return null;
    return `its only failure should be "${expected.failure}"`;
  }
  if (failures.length > 0) return "it failed";
  if (!checks.some((check) => check.status === "SUCCESS")) return "it checked nothing";

  const outcome = JSON.stringify(checks).includes(UNKNOWN_TOOL) ? "vacuous" : "passed";
  return outcome === expected.outcome ? null : `it is listed as ${expected.outcome}, not ${outcome}`;
}

/** Prints each scenario's outcome and the totals. Returns whether all were as expected. */
function report(expectations, results) {
  const counts = { passed: 0, vacuous: 0, "not applicable": 0, unexpected: 0 };
  for (const scenario of new Set([...expectations.keys(), ...results.keys()])) {
    const expected = expectations.get(scenario);
    const checks = results.get(scenario);
    const difference = findDifference(expected, checks);
    const { outcome, reason } = difference ? { outcome: "unexpected", reason: difference } : expected;
    counts[outcome] += 1;
    console.log(`${outcome.padEnd(15)} ${scenario}${reason ? `: ${reason}` : ""}`);
    if (difference && checks) console.log(JSON.stringify(checks, null, 2));
  }
  const totals = Object.entries(counts).map(([outcome, count]) => `${count} ${outcome}`);
  console.log(totals.join(", "));
  return counts.unexpected === 0;
}

const server = startServer();
const serverExit = once(server, "exit");
try {
  await runSuite(await readPort(server));
} finally {
  server.kill();
}
const [code, signal] = await serverExit;
if (!report(readExpectations(), readResults())) process.exitCode = 1;
if (code !== 0) throw new Error(`the server ended with ${signal ?? code}`);
